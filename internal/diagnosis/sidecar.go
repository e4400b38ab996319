// Package diagnosis gathers the facts that `natslock doctor` judges. Doctor gathers them over a NATS connection
// of its own where it can. A sidecar gathers the same over its connection when doctor asks on the socket.
package diagnosis

// ServersSubject is answered by every server, to any account, with the server's name, version and time.
const ServersSubject = "$SYS.REQ.ACCOUNT.PING.STATZ"

// Sidecar is what a sidecar says of itself, on the socket and in service discovery.
type Sidecar struct {
	Name    string `json:"name"`
	Version string `json:"version"`

	Bucket   string `json:"bucket"`
	Domain   string `json:"domain,omitempty"`
	BucketID string `json:"bucket_id,omitempty"` // empty until the bucket is open

	Conflict string `json:"conflict,omitempty"` // with another bucket on the same subjects; it names both, and the cure
	Denied   string `json:"denied,omitempty"`   // a subscription without which requests or other sidecars are not heard
}

// Metadata returns s as the metadata of a NATS service.
func (s Sidecar) Metadata() map[string]string {
	metadata := map[string]string{"sidecar": s.Name, "version": s.Version, "bucket": s.Bucket, "domain": s.Domain}
	for name, value := range map[string]string{"bucket_id": s.BucketID, "conflict": s.Conflict, "denied": s.Denied} {
		if value != "" {
			metadata[name] = value
		}
	}
	return metadata
}
