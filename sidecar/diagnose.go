package sidecar

import (
	"cmp"

	"github.com/natslock/natslock/internal/diagnosis"
)

func (s *Sidecar) describe() diagnosis.Sidecar {
	c, bucket := &s.config, s.bucket()
	self := diagnosis.Sidecar{
		Name: c.Name, Version: c.Version, Bucket: c.Bucket, Domain: bucket.Domain, BucketID: bucket.ID, Conflict: s.conflicts.Report(),
	}
	if denied := cmp.Or(s.connection.denied.err(forRequests), s.connection.denied.err(forHints)); denied != nil {
		self.Denied = denied.Error()
	}
	return self
}
