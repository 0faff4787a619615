package dial

import (
	"context"
	"time"
)

// Race tries candidates in order, starting the next when one fails or has had
// its lead. It returns the first success, or else the first error, and gives
// later successes to discard.
func Race[C, R any](ctx context.Context, candidates []C, lead time.Duration,
	try func(context.Context, C) (R, error), discard func(R),
) (R, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	defer close(returned)

	type outcome struct {
		value R
		err   error
	}
	outcomes := make(chan outcome)
	var first outcome
	for started, failed := 0, 0; failed < len(candidates); {
		if started < len(candidates) {
			go func(candidate C) {
				value, err := try(ctx, candidate)
				select {
				case outcomes <- outcome{value, err}:
				case <-returned:
					if err == nil {
						discard(value)
					}
				}
			}(candidates[started])
			started++
		}
		select {
		case <-time.After(lead):
		case got := <-outcomes:
			if got.err == nil {
				return got.value, nil
			}
			if failed++; failed == 1 {
				first = got
			}
		}
	}
	return first.value, first.err
}
