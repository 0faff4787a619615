package daemon

import (
	"context"
	"fmt"
	"sync"
	"time"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/server"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
)

// idler ends a daemon that has nothing to do, so that a running node has no
// process and no secret in memory. It hands the status on to the next one.
type idler struct {
	Options
	recorder *status.Recorder

	mu sync.Mutex // a token request waits for a decision to exit
	// endRestored is set while this process only repeats an earlier one's status.
	endRestored func()
}

func (i *idler) dir() state.Dir { return state.Dir(i.Config.StateDir) }

func (i *idler) circumstances() string {
	return fmt.Sprintf("%s; %s; %v", i.Host.BootID(), i.Version, i.ConfigFault)
}

// restore reports whether an earlier process of this boot left its status.
func (i *idler) restore() bool {
	idle, _ := i.dir().LoadIdle() // if damaged, the work is done again
	if idle != nil && i.Host.BootID() != "" && idle.Circumstances == i.circumstances() {
		i.endRestored = i.recorder.Restore(idle.Status)
	}
	return i.endRestored != nil
}

// wake comes before each token request, which may change the outcome.
func (i *idler) wake() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.dir().ForgetIdle()
	if i.endRestored != nil {
		i.endRestored()
		i.endRestored = nil
	}
}

// await returns true when it is time to exit, and false if ctx ends first.
func (i *idler) await(ctx context.Context, gate *datasource.Gate, endpoint *server.Server) bool {
	tick := time.NewTicker(i.Config.IdleExit / 10)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-tick.C:
			if i.handOver(gate, endpoint) {
				return true
			}
		}
	}
}

func (i *idler) handOver(gate *datasource.Gate, endpoint *server.Server) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	// Scrapes must not keep a payload in memory, but may keep a process that has none.
	quiet, quietOfScrapesToo := endpoint.Quiet()
	if i.endRestored != nil {
		quiet = quietOfScrapesToo
	}
	if quiet < i.Config.IdleExit || !gate.Settled() {
		return false
	}
	current := i.recorder.Status()
	if current.State == status.Waiting || current.PendingDeletes > 0 {
		return false
	}
	if i.endRestored == nil {
		// If this fails, the next process finds the outcome again for itself.
		_ = i.dir().SaveIdle(state.Idle{Circumstances: i.circumstances(), Status: current})
	}
	i.Log.Info("exiting, with nothing to do; bootseed.socket starts the daemon again when it is asked for")
	return true
}
