package datasource

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/retry"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

const (
	// localPatience is how long cloud-init's local stage is held. Its temporary
	// network may be the problem, and only a refusal brings up the real one.
	localPatience = 10 * time.Second
	firstReport   = 10 * time.Second
	reportEvery   = 30 * time.Second
)

// Gate holds token requests until there is something safe to serve. cloud-init
// fails open on user-data but closed on the token, so all is decided here.
type Gate struct {
	resolver
	ctx     context.Context // the daemon's lifetime
	workers sync.WaitGroup

	mu       sync.Mutex
	current  *run
	sentBack bool // the local stage got nothing, and the network stage is yet to ask

	releasing sync.Mutex // guards a finished run's outcome
}

// run is one try, under one deadline, at resolving this boot.
type run struct {
	cancel       context.CancelFunc
	done         chan struct{}
	bootstrapped atomic.Bool
	rescuing     atomic.Bool // cloud-init has been served rescue
	outcome      outcome     // valid once done is closed
}

// NewGate starts work as soon as there is a route to IMDS or a token request,
// and stops when ctx ends.
func NewGate(ctx context.Context, options Options) *Gate {
	g := &Gate{resolver: resolver{options, new(metadata.Pacer)}, ctx: ctx}
	if !g.OnDemand {
		g.workers.Go(g.startWithTheNetwork)
	}
	return g
}

func (g *Gate) startWithTheNetwork() {
	if ids, _ := g.State.InstanceIDs(); len(ids) == 0 {
		g.workers.Go(g.Store.WarmUp) // a first boot, and cloud-init takes a while to get a lease
	}
	for start := time.Now(); !g.Metadata.Routable(); {
		g.mu.Lock()
		started := g.current != nil
		if !started && g.Status.Status().Error == nil {
			g.Status.Update(func(s *status.Status) { s.Error = noRouteYet() })
		}
		g.mu.Unlock()
		// Often at first, for a head start on cloud-init; seldom if no network comes.
		pause := min(max(time.Since(start)/100, 20*time.Millisecond), time.Second)
		if poll := (retry.Backoff{Next: pause}); started || !poll.Wait(g.ctx) {
			return
		}
	}
	g.replace(nil)
}

// Settled reports whether a new daemon would serve what this one does, so that
// this one may exit. It would not if the payload or a rescue is only in memory.
func (g *Gate) Settled() bool {
	r := g.latest()
	if r == nil {
		return g.OnDemand
	} else if !r.finished() || !g.releasing.TryLock() {
		return false
	}
	defer g.releasing.Unlock()
	if r.outcome.failure != nil {
		return r.outcome.pinned || !r.rescuing.Load()
	}
	return r.outcome.pinned || r.outcome.userData.source == userdata.SourcePassthrough
}

func noRouteYet() *fault.Fault {
	return fault.New(fault.IMDSUnreachable, "there is no route to IMDS yet",
		"none is needed early in a boot; if it lasts, check that the instance gets a DHCP lease")
}

// Wait returns once the gate's context has ended and its work has stopped.
func (g *Gate) Wait() {
	<-g.ctx.Done()
	g.mu.Lock() // no run starts after this
	g.current = nil
	g.mu.Unlock()
	g.workers.Wait()
}

// Open answers a token request with the snapshot to serve under that token.
// A *fault.Fault means refuse; any other error, that there is no answer.
func (g *Gate) Open(ctx context.Context) (*Snapshot, error) {
	asked, local := time.Now(), g.Host.InLocalStage()
	var patience <-chan time.Time
	if local {
		patience = time.After(localPatience)
	}
	for r := g.runFor(local); ; {
		if r == nil {
			return nil, g.ctx.Err()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-patience:
			// After a refusal cloud-init would keep its fallback network for good.
			if !r.bootstrapped.Load() && !r.finished() {
				return nil, g.sendBack(g.Status.Status().Error)
			}
		case <-r.done:
			if latest := g.latest(); latest != r || g.ctx.Err() != nil {
				r = latest
				continue
			}
			if local && r.mayYetSucceed() {
				return nil, g.sendBack(r.outcome.failure)
			}
			if snapshot, err := g.release(ctx, r, asked, local); err != errOtherInstance {
				return snapshot, err
			}
			r = g.replace(r)
		}
	}
}

func (r *run) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// mayYetSucceed reports whether a better network could change the outcome.
func (r *run) mayYetSucceed() bool {
	return !r.finished() || r.outcome.failure != nil && r.outcome.failure.Code.Retryable() && !r.rescuing.Load()
}

// runFor returns the run that a new token request waits for.
func (g *Gate) runFor(local bool) *run {
	g.mu.Lock()
	r, networkIsNew := g.current, g.sentBack && !local
	g.sentBack = g.sentBack && local
	g.mu.Unlock()
	// The real network gets a whole deadline, however long it took to come up.
	if r == nil || r.finished() && !r.outcome.servable || networkIsNew && r.mayYetSucceed() {
		return g.replace(r)
	}
	return r
}

func (g *Gate) sendBack(cause *fault.Fault) *fault.Fault {
	if cause == nil {
		cause = fault.New(fault.EndpointUnreachable, "IMDS or the secret store is slow on cloud-init's temporary network",
			"none is needed unless the next try fails too")
	}
	g.mu.Lock()
	g.sentBack = true
	g.mu.Unlock()
	g.Status.Announce(slog.LevelWarn, "refused cloud-init's local stage, so that it brings up the network and asks again: "+cause.Error())
	return cause
}

// latest returns the current run, or nil once the daemon is stopping.
func (g *Gate) latest() *run {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return nil
	}
	return g.current
}

// replace starts a run in place of old, unless someone else already has. It
// returns nil once the daemon is stopping.
func (g *Gate) replace(old *run) *run {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return nil
	} else if g.current != old {
		return g.current
	}
	ctx, cancel := context.WithCancel(g.ctx)
	r := &run{cancel: cancel, done: make(chan struct{})}
	g.current = r
	g.workers.Go(func() {
		defer close(r.done)
		if old != nil {
			old.cancel()
			<-old.done // one run at a time writes state
		}
		g.execute(ctx, r)
	})
	return r
}

func (g *Gate) execute(ctx context.Context, r *run) {
	g.Status.Update(func(s *status.Status) { s.State, s.Error = status.Waiting, nil })
	bounded, cancel := context.WithTimeout(ctx, g.Deadline)
	defer cancel()
	g.workers.Go(func() { g.reportWait(bounded) })

	stop := g.Status.Time(status.PhaseTotal)
	r.outcome = g.resolve(bounded, &r.bootstrapped)
	stop()
	if ctx.Err() != nil {
		return // replaced or stopping, which is no failure
	}
	r.rescuing.Store(r.outcome.rescueResumed)
	if r.outcome.servable && r.outcome.failure == nil {
		g.saveMachine(&r.outcome)
	}
	r.outcome.startDeleting = sync.OnceFunc(func() { g.startDeleting(ctx, r.outcome.instanceID, r.outcome.toDelete) })
	if r.outcome.payloadWasSaved {
		r.outcome.startDeleting() // after a restart, no token request may come
	}
	if failure := r.outcome.failure; failure != nil && failure.Code.Retryable() && !r.rescuing.Load() && g.deferToNetworkStage() {
		g.Status.Update(func(s *status.Status) { s.Error = failure })
		return
	}
	g.Status.Finish(r.outcome.failure)
}

// deferToNetworkStage reports whether the real network is yet to be tried. A
// failure before that is not the outcome, and may only be the teardown's.
func (g *Gate) deferToNetworkStage() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sentBack = g.sentBack || g.Host.InLocalStage()
	return g.sentBack
}

func (g *Gate) reportWait(ctx context.Context) {
	start := time.Now()
	for pause := firstReport; ; pause = reportEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			g.Status.StillWaiting(time.Since(start), g.Deadline)
		}
	}
}
