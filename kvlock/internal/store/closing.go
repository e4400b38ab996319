package store

// A stream's settings reach its replicas through JetStream's meta group, and not through the stream's own log. A replica
// that was away or is slow still has the old ones, and would take writes if it led. No request shows a follower's
// settings. So a bucket counts as closed only once each replica has led it, and has said so.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/natslock/natslock/internal/concurrent"
)

const (
	// askWithin is short, as nobody answers a request that comes during a change of leader.
	askWithin   = time.Second
	askAgainIn  = 50 * time.Millisecond
	stepDownGap = time.Second // lets one change of leader finish before the next is asked for
)

// awaitState asks about the bucket until check has nothing against it. If the time runs out, it returns check's last objection.
func (m Mover) awaitState(ctx context.Context, check func(context.Context, *state) error) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, moveStepTimeout)
	defer cancel()
	var objection error
	for {
		attempt, cancel := context.WithTimeout(ctx, askWithin)
		found, err := m.fetchState(attempt)
		if err == nil {
			objection = check(attempt, &found)
		}
		cancel()
		if err == nil && objection == nil {
			return found, nil
		}
		if !concurrent.Sleep(ctx, askAgainIn) {
			return state{}, errors.Join(objection, err)
		}
	}
}

func (m Mover) awaitReplicas(ctx context.Context) (state, error) {
	return m.awaitState(ctx, func(_ context.Context, found *state) error { return found.info.allReplicas() })
}

// confirmClosed returns nil once no replica can take a sidecar's write, and all that they took is stored.
func (m Mover) confirmClosed(ctx context.Context) error {
	found, err := m.awaitReplicas(ctx)
	if err != nil {
		return err
	}
	// The first comes again at the end. A new leader stores or drops every write that the last one still had open.
	leaders := []string{found.info.Leader}
	if cluster := found.stream.CachedInfo().Cluster; cluster != nil && len(cluster.Replicas) > 0 {
		for _, replica := range cluster.Replicas {
			leaders = append(leaders, replica.Name)
		}
		leaders = slices.Concat(leaders, leaders[:1])
	}
	for _, name := range leaders {
		if err := m.confirmLeader(ctx, name); err != nil {
			return fmt.Errorf("the server %s has not confirmed that the bucket is closed; start every server of the cluster: %w", name, err)
		}
	}
	return nil
}

// confirmLeader makes a replica the leader, and waits until it has closed the bucket.
func (m Mover) confirmLeader(ctx context.Context, name string) error {
	var askedAt time.Time
	_, err := m.awaitState(ctx, func(ctx context.Context, found *state) error {
		switch {
		case found.info.Leader == name && found.info.Closed != "":
			return m.drain(ctx, found)
		case found.info.Leader == name:
			return errors.New("it still has the old settings")
		case time.Since(askedAt) > stepDownGap:
			askedAt = time.Now()
			return errors.Join(errors.New("it does not lead yet"), m.StepDownFor(ctx, name))
		}
		return errors.New("it does not lead yet")
	})
	return err
}

// StepDownFor asks the bucket's leader to hand over to the server with a name.
func (s *Store) StepDownFor(ctx context.Context, name string) error {
	request := map[string]map[string]string{"placement": {"preferred": name}}
	return Call(ctx, s.nc, s.apiPrefix+"STREAM.LEADER.STEPDOWN."+s.streamName(), request, &struct{}{})
}

// drain sends a write that belongs to no key. The leader takes writes in order, so its answer shows that it is done with
// those that came before the bucket closed.
func (m Mover) drain(ctx context.Context, found *state) error {
	if !found.info.sealed {
		_, err := m.ask(ctx, m.importMessage(probeName, nil, probeTerms), found.info.Domain)
		return err
	}
	switch _, err := m.ask(ctx, m.message(probeName, nil, probeTerms), found.info.Domain); {
	case hasCode(err, codeSealed):
		return nil
	case err == nil:
		return errors.New("it still takes writes")
	default:
		return err
	}
}

func (info *Info) allReplicas() error {
	if info.CurrentReplicas < info.Replicas {
		return fmt.Errorf("only %d of the bucket's %d replicas are up to date; start every server of the cluster", info.CurrentReplicas, info.Replicas)
	}
	return nil
}
