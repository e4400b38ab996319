package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	maxImportBatchBytes = 4 << 20
	abandonWithin       = 2 * time.Second
)

// Importer writes values to a closed bucket in batches, each of which costs one sync.
type Importer struct {
	store    Mover
	domain   string
	revision uint64
	batch    []*nats.Msg
	bytes    int

	maxMessages int // in one batch
}

// BeginImport empties a bucket that [Claim.Close] has closed, and raises its revision past above.
func (c *Claim) BeginImport(ctx context.Context, above uint64) (*Importer, error) {
	s := c.store
	err := c.change(ctx, func(config *jetstream.StreamConfig) {
		config.Metadata[importingKey], config.AllowAtomicPublish = "true", true
	})
	if err != nil {
		return nil, err
	}
	found, err := s.awaitReplicas(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, moveStepTimeout)
	defer cancel()
	stream := found.stream
	last := max(stream.CachedInfo().State.LastSeq, above)
	if err := stream.Purge(ctx, jetstream.WithPurgeSequence(last+1)); err != nil {
		return nil, fmt.Errorf("cannot raise the bucket's revision: %w", err)
	}
	// Tokens would repeat if the purge had not raised the revision, so a write proves that it has.
	im := &Importer{store: s, domain: stream.CachedInfo().Domain, revision: last, maxMessages: maxBatchMessages}
	im.batch = []*nats.Msg{s.importMessage(probeName, nil, probeTerms)}
	return im, im.Flush(ctx)
}

// Revision returns that of the last value that is stored.
func (im *Importer) Revision() uint64 { return im.revision }

func (m Mover) importMessage(name string, value []byte, terms retention.Terms) *nats.Msg {
	msg := m.message(name, value, terms)
	msg.Subject = strings.TrimSuffix(m.writePrefix, m.keyPrefix) + m.importPrefix() + name
	return msg
}

// Add writes a value, now or with the next Flush. A lifetime of 0 has no end.
func (im *Importer) Add(ctx context.Context, name string, value []byte, lifetime time.Duration) error {
	terms := retention.ForLongValue(cmp.Or(lifetime, forever))
	im.batch, im.bytes = append(im.batch, im.store.importMessage(name, value, terms)), im.bytes+len(value)
	if len(im.batch) < im.maxMessages && im.bytes < maxImportBatchBytes {
		return nil
	}
	return im.Flush(ctx)
}

// Flush returns once all values are stored. It fails if anyone else has written to the bucket, as a second import would.
func (im *Importer) Flush(ctx context.Context) error {
	for len(im.batch) > 0 {
		messages := im.batch[:min(len(im.batch), im.maxMessages)]
		err := im.send(ctx, messages)
		switch {
		case hasCode(err, codeBatchTooLarge) && len(messages) > 1:
			im.maxMessages = len(messages) / 2
		case err != nil:
			return explainBatch(err)
		default:
			im.batch = im.batch[len(messages):]
		}
	}
	im.batch, im.bytes = nil, 0
	return nil
}

func (im *Importer) send(ctx context.Context, messages []*nats.Msg) error {
	ctx, cancel := context.WithTimeout(ctx, moveStepTimeout)
	defer cancel()
	s, id := im.store, rand.Text()
	end := markBatch(id, messages)
	revision, err := s.ask(ctx, s.sendAllBut(end, messages), im.domain)
	end.Header.Del(batchCommitHeader) // it may be in the middle of a later batch
	if err != nil && !storedNothing(err) {
		return im.abandon(ctx, id, end.Subject, err)
	}
	if err != nil {
		return err
	}
	im.revision += uint64(len(messages))
	if revision != im.revision {
		return fmt.Errorf("the bucket is at revision %d, not %d; is another import at work?", revision, im.revision)
	}
	return nil
}

// abandon closes a batch that the server may have stopped in the middle of, and returns why that failed.
func (im *Importer) abandon(ctx context.Context, id, subject string, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonWithin)
	defer cancel()
	if _, err := im.store.ask(ctx, batchMessage(subject, id, 0), im.domain); isStorageLimit(err) { // which the server has not said of the batch
		return err
	}
	return cause
}

// ask sends a write whether the bucket is open or not.
func (m Mover) ask(ctx context.Context, msg *nats.Msg, domain string) (revision uint64, err error) {
	reply, err := m.nc.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return 0, err
	}
	return m.readAck(reply.Data, domain)
}
