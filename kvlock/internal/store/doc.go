// Package store keeps values in a JetStream KV bucket, with a revision check on every write. It knows no rule of locks.
//
// A value's header Natslock-Lifetime says how long it counts. After that it is a leftover, which the store reads as missing,
// and writes over as if it were. So is a value that the census rules out. Package retention says why, and sweep.go removes leftovers.
//
// # Why not the KV client
//
// The KV client of nats.go drops the TTL on Update, leaves a tombstone on Delete, can refuse Create for a free key, and may
// read from a follower. Its watchers are limited to 1,000, and stay silent long after a restart. So this package publishes
// each write with an expected revision, turns direct gets off, and subscribes to hints.
//
// # What else it works around
//
// The file that deals with a fault of the server explains it. These have no such place:
//
//   - The server writes expiry markers with no revision check, which can erase a newer write. So the bucket has none.
//   - It cuts a TTL to whole seconds, and fires it late. So the exact end is in the value.
//   - It can deliver a leaf node's publish to another bucket of the same name. So each write names the domain, and checks
//     it in the acknowledgement.
//   - It checks a revision over a wildcard unsoundly on three replicas. So each subject is checked by itself.
//   - It transforms a subject on each replica, by the settings that the replica has then. So an import's transform stays on the bucket.
package store
