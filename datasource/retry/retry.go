// Package retry repeats an operation, with jitter, until its context ends.
package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"bootseed/internal/datasource/fault"
)

// Backoff yields pauses that double from Next up to Max.
type Backoff struct{ Next, Max time.Duration }

// Wait sleeps for between half and all of the next pause, so that a fleet
// launched together spreads out. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool {
	pause := b.Next/2 + rand.N(b.Next/2+1)
	b.Next = min(2*b.Next, b.Max)
	select {
	case <-time.After(pause):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Do calls attempt until it succeeds, fails in a way that time cannot mend, or
// ctx ends. It tells onRetry of each fault that it is going to wait out. The
// error is always a *fault.Fault.
func Do(ctx context.Context, onRetry func(*fault.Fault), attempt func() error) error {
	backoff := Backoff{Next: 100 * time.Millisecond, Max: 5 * time.Second}
	var last *fault.Fault
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		f := fault.From(err)
		switch {
		case !f.Code.Retryable():
			return f
		case ended(ctx) && last != nil:
			// The deadline cut this attempt short; the one before knows the cause.
			return last
		case ended(ctx):
			return f
		}
		if last = f; f.Code == fault.Throttled {
			// A quota is shared, so quick retries only add to the queue. Tuned on the fleet benchmark.
			backoff = Backoff{Next: max(backoff.Next, 500*time.Millisecond), Max: 10 * time.Second}
		}
		onRetry(f)
		if !backoff.Wait(ctx) {
			return last
		}
	}
}

// ended also looks at the clock: a socket can hit the deadline just before
// the context's own timer fires.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}
