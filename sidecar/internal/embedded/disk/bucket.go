// Package disk finds out whether a bucket's files still hold every write that the server acknowledged.
//
// It reads the files itself, before the server opens them. The server cuts a block off at the first bad checksum,
// ignores a stream without meta files and then carries on, which destroys both the evidence and the later records.
// What ought to be in the files is known from a mark, a small file outside the store that follows the highest revision.
package disk

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// MarksDir is the directory of the marks in a data directory.
	MarksDir = "marks"

	ownerOnly = 0o700
)

// Store says where a bucket's files are.
type Store struct {
	DataDir string
	Bucket  string
	// RunDir gets a second mark, which shows a restore of the whole data directory. It may be "".
	RunDir string
}

// Bucket is the files of the bucket in one NATS account.
type Bucket struct {
	Store
	Account string
}

// Buckets returns the bucket in each account that has it, or whose mark says that it should.
func (s Store) Buckets() (buckets []Bucket) {
	var accounts []string
	for _, pattern := range []string{server.JetStreamStoreDir + "/*/streams/" + s.Stream(), MarksDir + "/*/" + s.Bucket} {
		paths, _ := fs.Glob(os.DirFS(s.DataDir), pattern) // a bucket's name has no special characters
		for _, path := range paths {
			accounts = append(accounts, strings.Split(path, "/")[1])
		}
	}
	slices.Sort(accounts)
	for _, account := range slices.Compact(accounts) {
		buckets = append(buckets, Bucket{s, account})
	}
	return buckets
}

// Stream returns the name of the bucket's stream.
func (s Store) Stream() string { return "KV_" + s.Bucket }

// Dir returns the directory of the bucket's stream.
func (b Bucket) Dir() string {
	return filepath.Join(b.DataDir, server.JetStreamStoreDir, b.Account, "streams", b.Stream())
}

// DropExpiryIndex makes the server work out from the messages when each expires.
// The file in which it saves that has no checksum, so a flipped bit there would end a lock early.
func (b Bucket) DropExpiryIndex() error {
	return ignoreMissing(os.Remove(filepath.Join(b.Dir(), "msgs", "thw.db")))
}

// block is a file of messages. The server appends to the one with the highest number.
type block struct {
	number int
	path   string
	info   fs.FileInfo
}

func (b Bucket) blocks() (blocks []block, err error) {
	dir := filepath.Join(b.Dir(), "msgs")
	files, err := os.ReadDir(dir)
	for _, file := range files {
		name, isBlock := strings.CutSuffix(file.Name(), ".blk")
		number, err := strconv.Atoi(name)
		if !isBlock || err != nil {
			continue
		}
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block{number, filepath.Join(dir, file.Name()), info})
	}
	slices.SortFunc(blocks, func(a, b block) int { return cmp.Compare(a.number, b.number) })
	return blocks, ignoreMissing(err)
}

// olderBytes is the size of all blocks but the last.
func olderBytes(blocks []block) (size int64) {
	for _, block := range blocks[:max(len(blocks)-1, 0)] {
		size += block.info.Size()
	}
	return size
}

func (b Bucket) encrypted() bool {
	keys, _ := fs.Glob(os.DirFS(b.Dir()), "msgs/*.key")
	_, err := os.Stat(filepath.Join(b.Dir(), server.JetStreamMetaFileKey))
	return err == nil || len(keys) > 0
}

func compressed(block []byte) bool { return bytes.HasPrefix(block, []byte("cmp\x01")) }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
