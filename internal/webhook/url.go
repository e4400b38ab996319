// Package webhook decides which URLs a ticket's notice may be posted to. A URL can hold a secret, so no
// error of this package repeats more of one than its host.
package webhook

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// FailureShownFor is how long a sidecar reports a notice that failed, on a subject too.
const FailureShownFor = 15 * time.Minute

// Parse checks the form of a URL. Its error completes a sentence that starts with the URL's name.
func Parse(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		return nil, errors.New("must be an http or https URL, such as https://engine.example/hooks/ready")
	case parsed.User != nil:
		return nil, errors.New("must have no user name or password")
	case !isPort(cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme])):
		return nil, errors.New("must have a port from 1 to 65535, or none")
	}
	// Some servers take a backslash for a slash, and drop what follows a semicolon.
	for segment := range strings.FieldsFuncSeq(decodeAgain(parsed.Path), func(c rune) bool { return c == '/' || c == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return nil, errors.New(`must have no "." or ".." segment in its path`)
		}
	}
	return parsed, nil
}

func isPort(digits string) bool {
	port, err := strconv.ParseUint(digits, 10, 16)
	return err == nil && port > 0
}

// encodedAgain matches a dot, slash, backslash or semicolon that is still encoded, any number of times.
var encodedAgain = regexp.MustCompile(`(?i)%(?:25)*(?:2e|2f|5c|3b)`)

// decodeAgain returns a decoded path as a receiver sees it whose proxy has decoded it too.
func decodeAgain(path string) string {
	return encodedAgain.ReplaceAllStringFunc(path, func(code string) string {
		char, _ := url.PathUnescape("%" + code[len(code)-2:]) // the pattern ends in two hex digits
		return char
	})
}
