package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
)

const (
	minTokenLength = 16
	maxTokenLength = 1024
)

// Token is the digest of a token, so that comparing takes the same time whatever the token's length.
type Token = [sha256.Size]byte

// Tokens is a list of tokens.
type Tokens []Token

// SplitTokens returns the tokens in a setting, which has commas between them.
func SplitTokens(setting string) (tokens []string) {
	for token := range strings.FieldsFuncSeq(setting, func(c rune) bool { return c == ',' || c == '\n' }) {
		if token = strings.TrimSpace(token); token != "" {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// ParseTokens reads a setting. Its errors repeat no part of a token.
func ParseTokens(setting string) (tokens Tokens, err error) {
	for i, token := range SplitTokens(setting) {
		if err := checkToken(token); err != nil {
			return nil, fmt.Errorf("token %d %w", i+1, err)
		}
		tokens = append(tokens, sha256.Sum256([]byte(token)))
	}
	return tokens, nil
}

func checkToken(token string) error {
	switch {
	case strings.Trim(token, `"'“”‘’`) != token:
		return errors.New("has quotes around it; remove them")
	case strings.ContainsFunc(token, unicode.IsSpace):
		return errors.New("has white space in it; give the token alone, with no Bearer or comment, and put commas between several")
	case strings.ContainsFunc(token, func(c rune) bool { return c < '!' || c > '~' }):
		return errors.New("must be printable ASCII, as it goes in a header")
	case len(token) < minTokenLength || len(token) > maxTokenLength:
		return fmt.Errorf("must have %d to %d characters; make one with: openssl rand -hex 24", minTokenLength, maxTokenLength)
	}
	return nil
}

func (t Tokens) has(token string) bool {
	digest, found := sha256.Sum256([]byte(token)), 0
	for i := range t {
		found |= subtle.ConstantTimeCompare(t[i][:], digest[:])
	}
	return found == 1
}

// tokenOf returns the token that a request carries, or "".
func tokenOf(r *http.Request) string {
	if _, password, basic := r.BasicAuth(); basic {
		return strings.TrimSpace(password) // `echo user:token | base64` adds a newline
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
