package driver

// A ticket has no open request, so some sidecar must watch the clock for it: start its turn when a lease runs
// out, send its notices, and pass it over. That is the sidecar which last wrote the key. If it has died, it is
// any other that reads the key, and package peers has one do so.

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// A turn's notice is repeated after minNoticeGap, and each later gap is as long as the turn so far, up to maxNoticeGap.
const minNoticeGap, maxNoticeGap = time.Second, 10 * time.Minute

// recheckAfter is the longest that a driver in charge goes without a read. It does not listen meanwhile, so only
// a read shows it that another sidecar has taken over, and that it can be dropped.
const recheckAfter = 10 * time.Minute

// duty is the driver's part in that.
type duty struct {
	wake     clock.Instant // when a fold is needed although no request may be open; clock.Never for no time
	inCharge bool
	notified notified
}

// notified is when each ticket whose turn it is was last sent a notice, by its number.
type notified map[uint64]clock.Time

// Adopt has the driver read the key, and take charge of its tickets unless a live sidecar has.
func (d *Driver) Adopt() {
	d.snapshot.outdated = true
	d.reviewDuty()
}

// Forget frees the memory of an idle driver that is kept only for its wake-up time.
func (d *Driver) Forget() {
	d.snapshot.forget()
	d.awaits, d.yields, d.store.writes, d.store.contested = awaits{}, yields{}, 0, false
}

func (d *Driver) reviewDuty() {
	if !d.stopped {
		d.duty.wake = 0
	}
}

// restUntil is called for a plan that leaves nothing to read or write.
func (d *Driver) restUntil(p *plan) {
	d.duty.wake, d.duty.inCharge = clock.Never, p.inCharge() && !d.stopped
	if !d.duty.inCharge {
		return
	}
	recheckAt := d.snapshot.asOf.Add(recheckAfter)
	if recheckAt <= d.timer.now {
		d.duty.wake = 0
		d.read()
		return
	}
	d.duty.wake = min(p.timer.wake, recheckAt)
	next, _ := p.draft.NextChange()
	for _, at := range []clock.Time{next, p.draft.NextSweep()} {
		if at != 0 {
			d.duty.wake = min(d.duty.wake, d.node.Clock.When(d.timer.now, at))
		}
	}
}

// orphaned reports whether the sidecar that was in charge has gone.
func (p *plan) orphaned() bool {
	writer := p.record.Tickets.Writer
	return writer != "" && writer != p.node.ID && !p.node.Peers[writer]
}

func (p *plan) inCharge() bool { return p.record.Tickets.Writer == p.node.ID || p.orphaned() }

// foldNotices plans the notices of the turns. Without a write they need a fresh read, or they would go on after the grant.
func (p *plan) foldNotices() {
	if !p.write && !p.inCharge() {
		p.notified = p.lastNotified
		return
	}
	for t := range p.draft.Turns() {
		if !t.Notify {
			continue
		}
		if p.notified == nil {
			p.notified = notified{}
		}
		last, due := p.lastNotified[t.Number], t.Turn
		if p.notified[t.Number] = last; last >= t.Turn {
			due = last.Add(min(last.Sub(t.Turn)+minNoticeGap, maxNoticeGap))
			if due > p.draft.Now.Early {
				p.timer.wakeBy(p.node.Clock.When(p.now, due))
				continue
			}
		}
		switch target, known := p.draft.Target(t); {
		case !known:
		case target == record.Target{} && p.parts.readBefore(record.EntryOf(t.Owner), p.asOf): // that entry is from before the ticket
			p.outdated = append(p.outdated, record.EntryOf(t.Owner))
		case !p.write && (p.seenAt() < due && p.asOf < p.now.Add(-promptWithin) || p.mayBeStale):
			p.read = true
		default:
			p.turnNotices = append(p.turnNotices, rules.Notice{Owner: t.Owner, Target: target})
			p.notified[t.Number] = max(p.draft.Now.Late, t.Turn)
		}
	}
}

// sendTurnNotices is called once a plan's record is known to be stored. It reports whether there were any.
func (d *Driver) sendTurnNotices(p *plan) bool {
	d.duty.notified, d.out.Notices = p.notified, append(d.out.Notices, p.turnNotices...)
	return len(p.turnNotices) > 0
}
