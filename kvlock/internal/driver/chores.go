package driver

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// chores are what the record is owed after its requests have gone.
type chores struct {
	// doubt is set by a write whose outcome is unknown. Only a later write that is acknowledged
	// settles it, since a read may be stale and the first write may yet land.
	doubt       bool
	strayCreate bool     // that write expected no record, which comes true again whenever the record expires
	orphans     []string // the stamps of grants that may exist, and that nobody was told of
	closed      []string // the bindings of connections that have closed
	listed      bool     // the record may have a queue of this sidecar

	until clock.Instant // when to stop trying
}

func (c *chores) any() bool { return c.doubt || c.listed || len(c.orphans) > 0 || len(c.closed) > 0 }

func (c *chores) done(p *plan) {
	c.doubt, c.strayCreate, c.listed = false, false, p.lists
	c.orphans, c.closed = c.orphans[p.orphans:], c.closed[p.closed:]
}

func (d *Driver) tendChores() {
	if len(d.holds) > 0 {
		d.keepChoresFor(choresFor)
	} else if len(d.open) == 0 && d.link.pending == nil && d.now > d.chores.until {
		d.chores = chores{}
	}
}

func (d *Driver) keepChoresFor(span time.Duration) {
	d.chores.until = max(d.chores.until, d.now.Add(max(span, choresFor)))
}

func (d *Driver) disconnect(s *Session) {
	d.keepChoresFor(choresFor)
	if !slices.Contains(d.chores.closed, s.id) {
		d.chores.closed = append(d.chores.closed, s.id)
	}
}

func (d *Driver) foldOrphans(p *plan) {
	for _, stamp := range d.chores.orphans {
		p.draft.GiveBack(stamp)
	}
	if d.chores.strayCreate {
		p.draft.KeepOutStrayWrite()
	}
	p.orphans = len(d.chores.orphans)
	p.write = p.write || d.chores.doubt || p.orphans > 0
}

func (d *Driver) foldClosed(p *plan) {
	for _, binding := range d.chores.closed {
		p.draft.Disconnect(binding)
	}
	p.closed = len(d.chores.closed)
	p.write = p.write || p.closed > 0
}
