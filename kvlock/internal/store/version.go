package store

import (
	"fmt"

	"golang.org/x/mod/semver"
)

// MinServerVersion is the oldest nats-server that locks are tested on.
const MinServerVersion = "2.14.0"

// versionKey is where a stream's leader puts its own version in the stream's metadata, since nats-server 2.11.
const versionKey = "_nats.ver"

// checkVersion refuses a server that is too old. Behind a leaf node or in a cluster, the connected server may not be the bucket's.
func checkVersion(server, version string) error {
	if version == "" {
		version = "from before 2.11"
	} else if !isOlder(version, MinServerVersion) {
		return nil
	}
	return fmt.Errorf("%w: %s runs nats-server %s; upgrade it to %s or later", ErrUnusable, server, version, MinServerVersion)
}

func isOlder(version, than string) bool { return semver.Compare("v"+version, "v"+than) < 0 }
