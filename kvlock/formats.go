package kvlock

import "context"

// Format2Keys reads the whole bucket, and returns the keys that a sidecar of the first release would refuse. They
// include free keys whose records have yet to expire. With an error it returns those that it has found.
func (l *Locker) Format2Keys(ctx context.Context) ([]string, error) { return l.scanner.Format2(ctx) }
