package disk

import (
	"errors"
	"io"
	"os"
	"time"
)

const (
	// FollowEvery is how often to call [Follower.Step], and so how far a mark lags after a crash of the process.
	FollowEvery = 100 * time.Millisecond
	// syncEvery is how far a mark lags after a power cut.
	syncEvery = time.Second
	// settleFor is how long the older blocks must have kept their size before a mark demands it. The server removes
	// them as their records expire, and a crash between that and the next step would look like damage.
	settleFor = time.Minute
)

// Follower keeps the marks up with a running server, off the path of any request.
// It goes by the files: the server's own count includes a batch that is not written yet, and may never be.
type Follower struct {
	store Store
	tails map[string]*tail // by account
}

// tail is how far one bucket has been followed.
type tail struct {
	Bucket
	last     block
	offset   int64 // in last, after its last whole message
	revision uint64

	olderBytes int64
	olderSince time.Time

	written, synced mark
	syncedAt        time.Time
}

// NewFollower returns a follower that has not read anything yet.
func NewFollower(store Store) *Follower { return &Follower{store, map[string]*tail{}} }

// Step reads what the server has appended since the last step, and raises the marks.
func (f *Follower) Step(now time.Time) (err error) {
	for _, b := range f.store.Buckets() {
		t := f.tails[b.Account]
		if t == nil {
			marked, _ := readMark(b.markPath()) // a bad one is overwritten
			t = &tail{Bucket: b, revision: marked.revision, written: marked, synced: marked}
			f.tails[b.Account] = t
		}
		err = errors.Join(err, ignoreMissing(t.step(now))) // the server removes blocks at any time
	}
	return err
}

func (t *tail) step(now time.Time) error {
	blocks, err := t.blocks()
	if err != nil || len(blocks) == 0 {
		return err
	}
	if err := t.readOn(blocks[len(blocks)-1]); err != nil {
		return err
	}
	if size := olderBytes(blocks); size != t.olderBytes {
		t.olderBytes, t.olderSince = size, now
	}
	next := mark{revision: t.revision}
	if now.Sub(t.olderSince) >= settleFor {
		next.olderBytes = t.olderBytes
	}
	if next != t.written {
		if err := t.setMark(next); err != nil {
			return err
		}
		t.written = next
	}
	if next == t.synced || now.Sub(t.syncedAt) < syncEvery && next.olderBytes >= t.synced.olderBytes {
		return nil
	}
	// The block goes first, since it may end in a batch that the server has not synced yet.
	if err := Sync(t.last.path, t.markPath()); err != nil {
		return err
	}
	t.synced, t.syncedAt = next, now
	return nil
}

func (t *tail) readOn(last block) error {
	if last.number != t.last.number || !os.SameFile(last.info, t.last.info) || last.info.Size() < t.offset {
		t.offset = 0
	}
	if t.last = last; last.info.Size() == t.offset || t.encrypted() {
		return nil
	}
	file, err := os.Open(last.path)
	if err != nil {
		return err
	}
	defer file.Close()
	start := t.offset
	data := make([]byte, last.info.Size()-start)
	n, err := file.ReadAt(data, start)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for e := range entries(t.Stream(), last.number, data[:n]) {
		if e.unreadable == nil {
			t.revision, t.offset = max(t.revision, e.Revision), start+int64(e.end)
		}
	}
	return nil
}
