package salvage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/peers"
	"github.com/natslock/natslock/kvlock/internal/store"
	"github.com/natslock/natslock/protocol"
)

const (
	// A server that has just started needs a moment for JetStream, and in a cluster an election.
	openWithin = 30 * time.Second
	openPause  = 250 * time.Millisecond

	// settleFor lets a cluster store the writes that its leader had accepted when the bucket closed.
	settleFor = time.Second
)

// Moved is what an export or an import has carried.
type Moved struct {
	Held    int           // keys
	Tickets int           // that wait
	Age     time.Duration // of an imported file, by the two stores' clocks
}

func (m *Moved) count(r Record) {
	if m.Tickets += r.tickets; r.Held {
		m.Held++
	}
}

// Export closes a bucket for good, and then writes its records and tickets to w. It can be repeated.
func Export(ctx context.Context, nc *nats.Conn, where kvlock.Options, w io.Writer) (moved Moved, err error) {
	bucket, before, err := open(ctx, nc, where, false)
	switch {
	case err != nil:
		return moved, err
	case before.Closed != "" && !before.Exported:
		return moved, errors.New(before.Closed)
	}
	if err := bucket.Seal(ctx); err != nil {
		return moved, fmt.Errorf("cannot close the bucket: %w", err)
	}
	sealed, err := settled(ctx, bucket, before)
	if err == nil {
		moved, err = writeOut(ctx, bucket, sealed, header{fileVersion, bucketName(where), sealed.Now.UTC(), sealed.Revision}, w)
	}
	if err != nil {
		return moved, fmt.Errorf("%w; the bucket is closed and keeps its locks, so run the export again", err)
	}
	return moved, nil
}

func writeOut(ctx context.Context, bucket *store.Store, sealed store.Contents, h header, w io.Writer) (moved Moved, err error) {
	file := newFileWriter(w, h)
	err = bucket.Values(ctx, func(v store.Stored) {
		if r, wanted := carry(v, sealed.Now); wanted {
			file.add(v)
			moved.count(r)
		}
	})
	if err != nil {
		return moved, err
	}
	if after, err := bucket.Contents(ctx); err != nil || after.Revision != sealed.Revision {
		return moved, cmp.Or(err, errors.New("a last write landed during the export"))
	}
	return moved, file.finish()
}

// Import writes the file of an export to a bucket that has no locks, and creates that if it is missing. The bucket grants
// nothing from the first write to the last, so an import that was interrupted can be repeated.
func Import(ctx context.Context, nc *nats.Conn, where kvlock.Options, file io.ReadSeeker) (Moved, error) {
	h, checksum, err := readFile(file, ignore)
	if err != nil {
		return Moved{}, err
	}
	bucket, claim, err := openAlone(ctx, nc, where)
	if err != nil {
		return Moved{}, err
	}
	defer claim.Release(ctx)
	before, err := bucket.Contents(ctx)
	if err == nil {
		err = closeIfUnused(ctx, bucket, claim, before, checksum)
	}
	if err != nil {
		return Moved{}, err
	}
	moved, err := writeIn(ctx, claim, before.Now, h.Revision, checksum, file)
	if err == nil {
		err = claim.Reopen(ctx, checksum)
	}
	if err != nil {
		return moved, fmt.Errorf("%w; the bucket grants nothing until the import is run again", err)
	}
	if _, err := bucket.Refresh(ctx); err == nil {
		peers.AskForSearch(bucket)
		_ = nc.FlushTimeout(settleFor) // without the message, the next request on a key puts a sidecar in charge
	}
	moved.Age = before.Now.Sub(h.Time)
	return moved, nil
}

// CheckFile returns the error that [Import] would give for the file itself.
func CheckFile(file io.ReadSeeker) error {
	_, _, err := readFile(file, ignore)
	return err
}

func ignore(store.Stored) error { return nil }

// openAlone opens the bucket for one import at a time. It waits for the claim of one that was killed to end.
func openAlone(ctx context.Context, nc *nats.Conn, where kvlock.Options) (*store.Store, *store.Claim, error) {
	bucket, _, err := open(ctx, nc, where, true)
	for giveUpAt := time.Now().Add(openWithin); err == nil; err = pause(ctx, openPause) {
		switch claim, err := bucket.Claim(ctx); {
		case errors.Is(err, store.ErrClaimed):
			return nil, nil, fmt.Errorf("%w; this one changed nothing", err)
		case err == nil, errors.Is(nc.LastError(), nats.ErrPermissionViolation), time.Now().After(giveUpAt):
			return bucket, claim, err
		}
	}
	return nil, nil, err
}

// closeIfUnused looks for locks twice: first so that a bucket in use is not disturbed, and again once no more can come.
func closeIfUnused(ctx context.Context, bucket *store.Store, claim *store.Claim, before store.Contents, checksum string) error {
	switch {
	case before.Exported:
		return errors.New("this bucket was closed for good by an export; delete it, or move its data directory away, and import again")
	case before.Importing:
		return nil
	case before.Imported == checksum:
		return errors.New("this file has been imported into this bucket already; nothing was changed")
	case before.Closed == "":
		if err := cmp.Or(bucket.Check(before), checkUnused(ctx, bucket, before.Now)); err != nil {
			return err
		}
	}
	if err := claim.Close(ctx); err != nil {
		return fmt.Errorf("cannot close the bucket: %w", err)
	}
	closed, err := settled(ctx, bucket, before)
	if err == nil {
		err = checkUnused(ctx, bucket, closed.Now)
	}
	if err != nil {
		return errors.Join(err, claim.Reopen(context.WithoutCancel(ctx), ""))
	}
	return nil
}

func checkUnused(ctx context.Context, bucket *store.Store, now time.Time) error {
	inUse, example := 0, ""
	err := bucket.Values(ctx, func(v store.Stored) {
		if r, _ := carry(v, now); r.inUse {
			inUse, example = inUse+1, r.Key
		}
	})
	if err == nil && inUse > 0 {
		return fmt.Errorf("the bucket has locks of its own, on %q and %d other keys; nothing was imported", example, inUse-1)
	}
	return err
}

func writeIn(ctx context.Context, claim *store.Claim, now time.Time, above uint64, checksum string, file io.ReadSeeker) (moved Moved, err error) {
	importer, err := claim.BeginImport(ctx, above)
	if err != nil {
		return moved, err
	}
	_, again, err := readFile(file, func(v store.Stored) (err error) {
		if r, wanted := carry(v, now); wanted {
			moved.count(r)
			for _, r := range withMarkers(r) {
				err = cmp.Or(err, importer.Add(ctx, r.name, r.value, r.ttl))
			}
		}
		return err
	})
	switch {
	case err != nil:
		return moved, err
	case again != checksum:
		return moved, badFile("it changed during the import")
	}
	return moved, importer.Flush(ctx)
}

func bucketName(where kvlock.Options) string { return cmp.Or(where.Bucket, protocol.DefaultBucket) }

// open waits for JetStream, and describes the bucket.
func open(ctx context.Context, nc *nats.Conn, where kvlock.Options, create bool) (*store.Store, store.Contents, error) {
	bucket, err := store.New(nc, bucketName(where), where.Domain)
	if err != nil {
		return nil, store.Contents{}, err
	}
	for giveUpAt := time.Now().Add(openWithin); ; {
		contents, err := bucket.Contents(ctx)
		if errors.Is(err, store.ErrNoBucket) && create {
			limited, cancel := context.WithTimeout(ctx, createWithin)
			if err = bucket.Create(limited, where.Replicas); err == nil {
				contents, err = bucket.Contents(ctx)
			}
			cancel()
		}
		hopeless := errors.Is(err, store.ErrUnusable) || errors.Is(err, store.ErrNoBucket) && !create ||
			errors.Is(nc.LastError(), nats.ErrPermissionViolation) || time.Now().After(giveUpAt)
		if err == nil || hopeless {
			return bucket, contents, err
		}
		if err := pause(ctx, openPause); err != nil {
			return nil, contents, err
		}
	}
}

// settled describes a bucket that has just been closed.
func settled(ctx context.Context, bucket *store.Store, before store.Contents) (store.Contents, error) {
	if before.Replicas > 1 {
		if err := pause(ctx, settleFor); err != nil {
			return store.Contents{}, err
		}
	}
	return bucket.Contents(ctx)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
