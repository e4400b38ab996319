package scan

import "context"

// Format2 returns the keys whose records are in format 2, in order. With an error it returns those that it has found.
func (s *Scanner) Format2(ctx context.Context) (keys []string, err error) {
	for after := ""; ; {
		after, err = s.Page(ctx, "", after, func(e Entry) (more bool) {
			if e.Record != nil && len(e.Record.Needs) > 0 {
				keys = append(keys, e.Key)
			}
			return true
		})
		if after == "" {
			return keys, err
		}
	}
}
