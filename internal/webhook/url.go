// Package webhook decides which URLs a ticket's notice may be posted to. A URL can hold a secret, so no
// error of this package repeats more of one than its host.
package webhook

import (
	"errors"
	"net/url"
	"strings"
)

// Parse checks the form of a URL. Its error completes a sentence that starts with the URL's name.
func Parse(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		return nil, errors.New("must be an http or https URL, such as https://engine.example/hooks/ready")
	case parsed.User != nil:
		return nil, errors.New("must have no user name or password")
	}
	// Path is decoded already. Some servers take a backslash for a slash, and drop what follows a semicolon.
	for segment := range strings.FieldsFuncSeq(parsed.Path, func(c rune) bool { return c == '/' || c == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return nil, errors.New(`must have no "." or ".." segment in its path`)
		}
	}
	return parsed, nil
}
