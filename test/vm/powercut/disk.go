package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	diskSize   = 1 << 30
	sectorSize = 512
	flushTime  = time.Millisecond // so that a cut often falls between a write and its flush
)

// power is the state of a disk.
type power int

const (
	on      power = iota
	stalled       // the power is cut, and the sidecar may still run: the disk answers nothing
	off           // the sidecar is dead: the disk answers, so that the guest can unmount it, but keeps nothing
)

// disk has a volatile write cache, which only a flush empties onto the medium.
type disk struct {
	ignoresFlushes bool

	mu      sync.Mutex
	resumed *sync.Cond
	power   power
	medium  *os.File
	cache   map[int64][]byte // sectors, by their offset
}

// newDisk returns a blank disk whose medium is the file at path.
func newDisk(path string, ignoresFlushes bool) (*disk, error) {
	medium, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	d := &disk{ignoresFlushes: ignoresFlushes, medium: medium, cache: map[int64][]byte{}}
	d.resumed = sync.NewCond(&d.mu)
	return d, medium.Truncate(diskSize)
}

// format makes an empty ext4 file system. The guest must not have the disk mounted.
// Its journal has no checksums, since Linux 6.1 refuses to mount one whose last commit block was torn between two sectors.
func (d *disk) format() error {
	format := exec.Command("mke2fs", "-q", "-F", "-t", "ext4", "-O", "^metadata_csum", "-E", "lazy_itable_init=0,lazy_journal_init=0", d.medium.Name())
	if out, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, out)
	}
	return nil
}

// cutPower settles what the medium has, and returns how many sectors of the cache it lacks. If the cut tears, a random half of them survive.
func (d *disk) cutPower(tear bool) (dropped int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.power = stalled
	for offset, sector := range d.cache {
		if !tear || rand.N(2) == 0 {
			dropped++
		} else if _, err := d.medium.WriteAt(sector, offset); err != nil {
			return dropped, err
		}
	}
	return dropped, nil
}

func (d *disk) endStall() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.power = off
	d.resumed.Broadcast()
}

// powerOn starts with an empty cache.
func (d *disk) powerOn() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.power = on
	clear(d.cache)
}

func (d *disk) read(data []byte, offset int64) error {
	return d.afterStall(func() error {
		_, err := d.medium.ReadAt(data, offset)
		for i := 0; i < len(data); i += sectorSize {
			copy(data[i:], d.cache[offset+int64(i)])
		}
		return err
	})
}

// write keeps data.
func (d *disk) write(data []byte, offset int64) error {
	return d.afterStall(func() error {
		for i := 0; i < len(data); i += sectorSize {
			d.cache[offset+int64(i)] = data[i : i+sectorSize]
		}
		return nil
	})
}

func (d *disk) flush() error {
	time.Sleep(flushTime)
	return d.afterStall(func() error {
		if d.ignoresFlushes || d.power == off {
			return nil
		}
		for offset, sector := range d.cache {
			if _, err := d.medium.WriteAt(sector, offset); err != nil {
				return err
			}
		}
		clear(d.cache)
		return nil
	})
}

func (d *disk) afterStall(do func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.power == stalled {
		d.resumed.Wait()
	}
	return do()
}
