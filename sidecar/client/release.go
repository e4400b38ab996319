package client

import (
	"context"
	"fmt"
)

// release unlocks one key of a Lock, unless the grant is no longer this Lock's to end.
func (r *renewer) release(ctx context.Context, unlock func(*renewer, context.Context) error) error {
	if r.released.Load() {
		return nil
	}
	if r.mayBelongToRetry() {
		return fmt.Errorf("%w on %q: %w", ErrNotHeld, r.grant.Key, ErrExpired)
	}
	err := unlock(r, ctx)
	r.released.CompareAndSwap(false, err == nil)
	return err
}

func (r *renewer) unlock(ctx context.Context) error {
	_, err := r.lock.client.Unlock(ctx, r.grant.Ref())
	return err
}

func (r *renewer) unlockUnused(ctx context.Context) error {
	if r.named && r.grant.Repeated {
		return r.unlock(ctx)
	}
	c := r.lock.client
	if r.minHold == 0 {
		_, err := c.UnlockUnused(ctx, r.grant.Ref())
		return err
	}
	if _, err := c.unlock(ctx, r.grant.Ref().unusedRequest()); !refusesField(err, "unused") {
		return err
	}
	// On an older sidecar only force ends a minimum hold. The token keeps it to this grant.
	if _, err := c.ForceUnlock(ctx, Force{Key: r.grant.Key, Token: r.grant.Token, Note: "unlocked unused by its holder"}); err == nil {
		return nil
	}
	return r.unlock(ctx)
}
