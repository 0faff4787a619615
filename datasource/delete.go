package datasource

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/retry"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// quietDeleteTime covers the gap between cloud-init's temporary network and
// the real one, in which failed deletes are normal.
const quietDeleteTime = time.Minute

func (r resolver) countDeletes(pending int) {
	r.Status.Update(func(s *status.Status) { s.PendingDeletes, s.UndeletedSecrets = pending, pending })
}

func (g *Gate) startDeleting(ctx context.Context, id string, refs []userdata.Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(refs) > 0 && ctx.Err() == nil {
		g.workers.Go(func() { g.deleteAll(ctx, id, refs) })
	}
}

// deleteAll has no deadline. It goes one secret at a time, because SSM allows
// a whole account only a few deletes a second.
func (r resolver) deleteAll(ctx context.Context, id string, pending []userdata.Ref) {
	instance, start, total := r.State.Instance(id), time.Now(), len(pending)
	deleted, _ := instance.LoadDeleted()
	soon := retry.Backoff{Next: 250 * time.Millisecond, Max: time.Minute}
	// A denial may be lifted, but each try costs a CloudTrail event.
	seldom := retry.Backoff{Next: 30 * time.Second, Max: time.Hour}
	for {
		var left []userdata.Ref
		var cause *fault.Fault
		for i, ref := range pending {
			err := r.Store.Delete(ctx, ref)
			if err == nil {
				deleted = append(deleted, ref)
				_ = instance.SaveDeleted(deleted) // if lost, a restart only deletes again
				r.countDeletes(len(left) + len(pending) - i - 1)
				continue
			} else if ctx.Err() != nil {
				return
			}
			left, cause = append(left, ref), fault.From(err)
			r.Status.Retrying(cause)
			if cause.Code != fault.AccessDenied && cause.Code != fault.StoreError {
				// The network or the quota is at fault, and would fail the rest too.
				left = append(left, pending[i+1:]...)
				break
			}
		}
		if len(left) == 0 {
			r.Status.Withdraw(topicDelete)
			r.Status.Announce(slog.LevelInfo, fmt.Sprintf("deleted the bootstrap secrets (%d)", total))
			return
		}
		if len(left) < len(pending) {
			soon.Next = 250 * time.Millisecond
		}
		pending = left
		backoff := &soon
		if cause.Code == fault.AccessDenied {
			backoff = &seldom
		}
		if cause.Code == fault.AccessDenied || time.Since(start) > quietDeleteTime {
			r.Status.Warn(topicDelete, "bootstrap secrets are not deleted yet (%d), and bootseed keeps trying: %v", len(left), cause)
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}
