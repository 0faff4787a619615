package datasource

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

const (
	// refreshPatience bounds the refresh of meta-data that is already in memory.
	refreshPatience = 6 * time.Second
	// headStart covers cloud-init's DNS probes, between its lease and its first request.
	headStart = 5 * time.Second
)

var errOtherInstance = errors.New("IMDS now describes another instance")

// release turns a finished run into the answer to a token request.
func (g *Gate) release(ctx context.Context, r *run, asked time.Time, local bool) (*Snapshot, error) {
	out := &r.outcome
	if !out.servable {
		return nil, out.failure
	}
	g.releasing.Lock()
	defer g.releasing.Unlock()
	// NIC hotplug crawls again, and must see the new interface. Only the boot's
	// first request can do with a crawl that has just been made for it.
	if local && !out.released {
		asked = asked.Add(-headStart)
	}
	if out.released = true; out.crawled.Before(asked) {
		if err := g.refresh(ctx, out); err != nil {
			return nil, err
		}
	}
	if out.failure != nil {
		return g.rescue(r), nil
	}
	out.startDeleting()
	return &Snapshot{MetaData: out.tree, UserData: out.userData.data, HasUserData: out.userData.present, Pinned: out.pinned}, nil
}

func (g *Gate) refresh(ctx context.Context, out *outcome) error {
	bounded, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	started := time.Now()
	tree, err := g.crawl(bounded)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		g.warnOfOutage(err)
		out.crawled = time.Now() // requests queued behind this one need not wait again
		return nil
	case tree.InstanceID() != out.instanceID:
		return errOtherInstance
	}
	g.Status.Withdraw(topicIMDS)
	out.tree, out.crawled = tree, started
	if out.failure == nil {
		g.saveMachine(out)
	}
	return nil
}

// saveMachine keeps the meta-data for a boot during an IMDS outage.
func (r resolver) saveMachine(out *outcome) {
	instance := r.State.Instance(out.instanceID)
	machine := state.Machine{DMI: r.Host.DMI(), MetaData: out.tree, Passthrough: out.userData.source == userdata.SourcePassthrough}
	if saved, _ := instance.LoadMachine(); saved != nil && saved.DMI == machine.DMI &&
		saved.Passthrough == machine.Passthrough && maps.EqualFunc(saved.MetaData, machine.MetaData, bytes.Equal) {
		return
	}
	if err := instance.SaveMachine(machine); err != nil {
		r.Status.Warn(topicMachine, "cannot save the meta-data (%v), so a boot during an IMDS outage may fail. Fix: make room in %s.", err, r.State)
	} else {
		r.Status.Withdraw(topicMachine)
	}
}

// rescue serves a failed first boot under another instance ID. cloud-init then
// installs the key pair and reports an error, and the real ID stays unused, so
// that a later boot bootstraps in full.
func (g *Gate) rescue(r *run) *Snapshot {
	out := &r.outcome
	rescueID := out.instanceID + "-rescue"
	if !r.rescuing.Swap(true) {
		record := state.Rescue{BootID: g.Host.BootID(), Source: out.userData.source, Cause: *out.failure}
		err := g.State.Instance(out.instanceID).SaveRescue(record)
		if out.pinned = err == nil && record.BootID != ""; err != nil {
			g.Status.Warn(topicRescue, "cannot record the rescue (%v), so a restart of bootseed would try again. Fix: make room in %s.", err, g.State)
		}
		g.Status.Update(func(s *status.Status) { s.Rescue = true })
		g.Status.Announce(slog.LevelError, "rescue: booting as "+rescueID+
			" with the EC2 key pair only. No part of the bootstrap has run and nothing was deleted. Reboot after the fix.")
	}
	diagnosis := "bootseed: " + status.Status{State: status.Failed, Error: out.failure}.Summary()
	return &Snapshot{MetaData: out.tree.WithInstanceID(rescueID), UserData: secret.New(userdata.Rescue(diagnosis)), HasUserData: true, Pinned: out.pinned}
}
