package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Allowed is the URL prefixes that the operator permits.
type Allowed []*url.URL

// ParseAllowed checks a list of prefixes.
func ParseAllowed(prefixes []string) (allowed Allowed, err error) {
	for i, text := range prefixes {
		prefix, err := parsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("prefix %d %w", i+1, err)
		}
		allowed = append(allowed, prefix)
	}
	return allowed, nil
}

func parsePrefix(text string) (*url.URL, error) {
	switch {
	case strings.ContainsAny(text, quotes):
		return nil, errors.New("has quotes, which an env file or a JSON list leaves in; write the bare URLs, with commas between them")
	case strings.ContainsAny(text, "?#*"):
		return nil, errors.New("must have no query, fragment, comment or wildcard; it permits every path below its own")
	case strings.Count(text, "://") > 1:
		return nil, errors.New("holds several URLs; put commas between them")
	}
	return Parse(text)
}

// Permits reports whether a URL has the scheme, host and port of a prefix, and starts with its whole path segments.
func (a Allowed) Permits(target *url.URL) bool {
	return slices.ContainsFunc(a, func(prefix *url.URL) bool {
		// Paths are compared as they are sent, so that an encoded slash does not count as a real one.
		path := strings.TrimSuffix(prefix.EscapedPath(), "/") + "/"
		return Origin(prefix) == Origin(target) && strings.HasPrefix(target.EscapedPath()+"/", path)
	})
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// Origin returns a URL's scheme, host and port, each in one spelling. It is the most of a URL that may be logged.
func Origin(u *url.URL) string {
	host := strings.TrimSuffix(strings.TrimSuffix(u.Host, u.Port()), ":")
	return u.Scheme + "://" + strings.Map(lowerASCII, host) + ":" + cmp.Or(u.Port(), defaultPorts[u.Scheme])
}

// lowerASCII leaves other letters alone: Unicode's lower case of İ is i, but a host spelled with İ is another host.
func lowerASCII(c rune) rune {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
