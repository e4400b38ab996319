package salvage

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/store"
)

// Survivors is what is left of a damaged bucket.
type Survivors struct {
	values   []value
	exported bool // its locks live on in another store, so it must stay closed
}

func prefixOf(bucket string) string { return "$KV." + bucket + "." }

// KeyOf returns the key whose record has that subject in the bucket.
func KeyOf(bucket, subject string) (key string, ok bool) {
	name, ok := strings.CutPrefix(subject, prefixOf(bucket))
	if !ok {
		return "", false
	}
	return keyname.Unescape(name)
}

// Sift keeps the last message of each subject, unless that has expired or is of no use to a new bucket.
func Sift(bucket string, metadata map[string]string, messages []store.Found, now time.Time) Survivors {
	s := Survivors{exported: store.WasExported(metadata)}
	// They keep their order, as a key's record must be newer than its parts.
	for _, stored := range store.LastFound(prefixOf(bucket), messages) {
		if v, wanted := examine(stored, now); wanted {
			s.values = append(s.values, v)
		}
	}
	return s
}

// Held returns the keys that are still held.
func (s Survivors) Held() (keys []string) {
	for _, v := range s.values {
		if v.held {
			keys = append(keys, v.key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Rebuild creates the bucket on a server that nobody else uses, and writes the survivors to it. Its revisions start
// from the clock, as any new bucket's do, or after above if that is higher. No new token is below firstToken.
func (b Bucket) Rebuild(ctx context.Context, s Survivors, above uint64) (firstToken uint64, err error) {
	claim, err := b.claim(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot create the new bucket: %w", err)
	}
	defer claim.Release(ctx)
	if err := claim.Close(ctx); err != nil {
		return 0, err
	}
	importer, err := claim.BeginImport(ctx, above)
	if err != nil {
		return 0, err
	}
	for _, v := range s.values {
		if err := v.writeTo(ctx, importer, 0); err != nil {
			return 0, err
		}
	}
	if err := importer.Flush(ctx); err != nil {
		return 0, err
	}
	firstToken, err = (importer.Revision()+1)*record.MaxGrantsPerWrite, claim.Reopen(ctx, "")
	if err == nil && s.exported {
		err = b.Store.Seal(ctx)
	}
	return firstToken, err
}
