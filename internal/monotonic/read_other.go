//go:build !linux && !darwin

package monotonic

import "time"

var origin = time.Now().Add(-time.Second)

// read is Go's monotonic clock here, which may stand still during a suspend.
func read() time.Duration { return time.Since(origin) }
