//go:build !linux && !darwin

package client

import "time"

var processStart = time.Now()

// now is Go's monotonic clock here, which may stand still during a suspend.
func now() instant { return instant(time.Since(processStart)) }
