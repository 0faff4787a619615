// Package daemon wires the parts together. serve, demo and the tests all run
// this same wiring.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/imds"
	"bootseed/internal/datasource/metrics"
	"bootseed/internal/datasource/peer"
	"bootseed/internal/datasource/server"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/store"
)

// Options are all that the daemon takes from outside.
type Options struct {
	Config      config.Config
	ConfigFault *fault.Fault
	Version     string
	Host        host.Host
	Log         *slog.Logger
	Announce    status.Announcer
	StatusLine  func(line string) // for systemctl status; may be nil
}

// Run serves on listener until ctx ends, or until it has been idle for Config.IdleExit.
func Run(ctx context.Context, listener net.Listener, o Options) error {
	ctx, cancel := context.WithCancel(ctx)
	recorder := status.NewRecorder(o.Version, o.Log, o.Announce)
	meters := metrics.New(recorder.Status)
	idle := &idler{Options: o, recorder: recorder}
	upstream := imds.New(o.Config.IMDSEndpoint)
	gate := datasource.NewGate(ctx, datasource.Options{
		Metadata:    upstream,
		Store:       store.New(o.Config.AWS, upstream.Role),
		State:       state.Dir(o.Config.StateDir),
		Host:        o.Host,
		Status:      recorder,
		Deadline:    o.Config.Deadline,
		ConfigFault: o.ConfigFault,
		OnDemand:    idle.restore(),
	})
	var background sync.WaitGroup
	background.Go(gate.Wait)
	background.Go(func() { o.publish(ctx, recorder, meters) })
	defer background.Wait()
	defer cancel()

	endpoint := server.New(server.Options{
		Open: func(ctx context.Context) (*datasource.Snapshot, error) {
			idle.wake()
			return gate.Open(ctx)
		},
		Policy:  peer.NewPolicy(),
		Status:  recorder.Status,
		Metrics: meters.Handler(),
		Refused: meters.Refused,
		Log:     o.Log,
	})
	if o.Config.IdleExit > 0 {
		background.Go(func() {
			if idle.await(ctx, gate, endpoint) {
				listener.Close()
			}
		})
	}
	return endpoint.Serve(ctx, listener)
}

// publish keeps systemd's status line and the textfile up to date.
func (o Options) publish(ctx context.Context, recorder *status.Recorder, meters *metrics.Metrics) {
	// The tick brings in refusals, and a textfile directory that appears late.
	tick := time.NewTicker(time.Minute)
	defer tick.Stop()
	var shown string
	for {
		select {
		case <-ctx.Done():
			return
		case <-recorder.Changed():
		case <-tick.C:
		}
		current := recorder.Status()
		line := current.Summary()
		for _, warning := range current.Warnings {
			line += "; warning: " + warning
		}
		if line != shown && o.StatusLine != nil {
			shown = line
			o.StatusLine(fault.Printable(line))
		}
		if o.Config.Textfile == "" {
			continue
		}
		if err := meters.WriteTextfile(o.Config.Textfile); err == nil {
			recorder.Withdraw("textfile")
		} else {
			// Without the temporary file's random name, a repeat is no change and wakes nobody.
			recorder.Warn("textfile", "cannot write %s (%v). Fix: create its directory, owned by root, and add it to ReadWritePaths of bootseed.service.",
				o.Config.Textfile, cmp.Or(errors.Unwrap(err), err))
		}
	}
}
