package webhook

import (
	"errors"
	"strings"
	"unicode"
)

const quotes = `"'“”‘’`

// CheckAuthorization checks the value of that header. Its error completes a sentence that starts with the
// value's name, and repeats nothing of it.
func CheckAuthorization(value string) error {
	switch {
	case strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("must be one line, with no control characters")
	case strings.IndexAny(value, quotes) == 0:
		return errors.New("has quotes around it, which an env file or a second pair of quotes leaves in; remove them")
	case strings.HasPrefix(strings.ToLower(value), "authorization:"):
		return errors.New(`must be the value alone, such as "Bearer TOKEN", without the header's name`)
	}
	return nil
}
