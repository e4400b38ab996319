package embedded

import (
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/nats-io/nats-server/v2/server"
)

// What a server leaves in its store, under the name of each account.
const (
	bucketFiles  = "*/streams/KV_*"
	clusterFiles = "*/_js_/_meta_"
)

// checkOrigin refuses a store that has moved into or out of a cluster. The server would accept it. Alone, it would grant
// from a copy of the cluster's locks. In a cluster, it would make a replica of records that the others lack.
func (s *Server) checkOrigin() error {
	switch dir := s.DataDir(); {
	case s.Clustered() && hasFiles(dir, bucketFiles) && !hasFiles(dir, clusterFiles):
		return fmt.Errorf("the data directory %s has the locks of a server that ran alone, which cannot join a cluster; "+
			"carry them over with natslock export and import, or empty it once nothing holds one", dir)
	case !s.Clustered() && !s.Linked() && hasFiles(dir, clusterFiles):
		return fmt.Errorf("the data directory %s has a copy of a cluster's locks, which this server alone would grant a second time; "+
			"set NATSLOCK_EMBEDDED_CONFIG to the cluster's file, or empty the directory to leave the cluster", dir)
	}
	return nil
}

func hasFiles(dir, pattern string) bool {
	found, _ := fs.Glob(os.DirFS(dir), path.Join(server.JetStreamStoreDir, pattern))
	return len(found) > 0
}
