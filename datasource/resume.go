package datasource

import (
	"context"
	"time"

	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// outagePatience is how long IMDS gets when saved data can stand in for it.
const outagePatience = 5 * time.Second

func withOutagePatience(ctx context.Context, haveStandIn bool) (context.Context, context.CancelFunc) {
	if haveStandIn {
		return context.WithTimeout(ctx, outagePatience)
	}
	return context.WithCancel(ctx)
}

// history is what the disk says about an instance.
type history struct {
	instanceID string
	payload    *state.Payload
	payloadErr error
	machine    *state.Machine
	ranScripts bool
	cached     *userData // cloud-init's own copy
}

// bootstrapped instances never read a store, enter rescue or change their ID:
// that would mean new SSH host keys, and kubeadm running again.
func (h *history) bootstrapped() bool { return h.payload != nil || h.ranScripts }

func (r resolver) recall(id string) *history {
	instance := r.State.Instance(id)
	past := &history{instanceID: id, ranScripts: r.Host.RanUserScripts(id)}
	past.payload, past.payloadErr = instance.LoadPayload()
	past.machine, _ = instance.LoadMachine() // if damaged, the next crawl replaces it
	if data, ok := r.Host.CachedUserData(id); ok {
		past.cached = &userData{data: data, present: len(data.Reveal()) > 0, source: userdata.SourcePassthrough, origin: status.FromCloudInit}
	}
	return past
}

// recallByDMI returns the history of this very machine, if it is enough to
// boot without IMDS. A disk cloned to another machine has another DMI identity.
func (r resolver) recallByDMI() *history {
	dmi := r.Host.DMI()
	ids, _ := r.State.InstanceIDs() // unreadable is as good as empty
	for _, id := range ids {
		if machine, _ := r.State.Instance(id).LoadMachine(); machine != nil && dmi != "" && machine.DMI == dmi {
			if past := r.recall(id); past.bootstrapped() && past.machine != nil && past.lastServed() != nil {
				return past
			}
		}
	}
	return nil
}

// ownCopy returns the payload that the instance bootstrapped from, or nil.
func (h *history) ownCopy() *userData {
	if h.payload != nil {
		return &userData{data: h.payload.UserData, present: true, source: h.payload.Source, origin: status.FromState}
	}
	return h.cached
}

// lastServed returns what stands in for IMDS's user-data, or nil.
func (h *history) lastServed() *userData {
	if h.machine != nil && h.machine.Passthrough && h.cached != nil {
		return h.cached
	}
	return h.ownCopy()
}

// resume resolves a bootstrapped instance while IMDS answers.
func (r resolver) resume(ctx context.Context, past *history) outcome {
	out := gather(past.instanceID, func() (metadata.Tree, error) {
		ctx, cancel := withOutagePatience(ctx, past.machine != nil)
		defer cancel()
		tree, err := r.firstCrawl(ctx)
		if err != nil && past.machine != nil {
			r.warnOfOutage(err)
			return past.machine.MetaData, nil
		}
		return tree, err
	}, func() (userData, error) { return r.resumeUserData(ctx, past) })
	out.servable = out.failure == nil // never rescue
	return r.withUnfinishedDeletes(out, past)
}

// resumeOffline resolves a bootstrapped instance from the disk alone.
func (r resolver) resumeOffline(past *history) outcome {
	return r.withUnfinishedDeletes(outcome{
		servable: true, instanceID: past.instanceID,
		tree: past.machine.MetaData, crawled: time.Now(), userData: *past.lastServed(),
	}, past)
}

func (r resolver) resumeUserData(ctx context.Context, past *history) (userData, error) {
	standIn := past.lastServed()
	ctx, cancel := withOutagePatience(ctx, standIn != nil)
	defer cancel()
	current, err := r.readUserData(ctx)
	if err != nil && standIn != nil {
		r.warnOfOutage(err)
		return *standIn, nil
	} else if err != nil {
		return userData{}, err
	}
	source := userdata.SourceOf(current.data.Reveal())
	switch {
	case source == userdata.SourcePassthrough:
		return current, nil
	case past.payload != nil:
		if past.payload.OriginSHA256 != current.sha256() {
			r.Status.Warn(topicUserData, "the stub or pointer in the user-data has changed since this instance bootstrapped, "+
				"and is not resolved; the saved payload is served. Fix: replace the instance to apply the change.")
		}
		return *past.ownCopy(), nil
	case past.cached != nil:
		r.Status.Warn(topicUserData, "this instance has bootstrapped, but bootseed has no saved payload for it, "+
			"so the stub or pointer is not resolved and cloud-init's own user-data.txt is served.")
		cached := *past.cached
		cached.source = source
		return cached, nil
	}
	r.Status.Warn(topicUserData, "this instance has bootstrapped, but neither bootseed nor cloud-init still has its payload, "+
		"so no user-data is served and bootcmd does not run. Fix: replace the instance if it needs its bootcmd.")
	return userData{source: source}, nil
}

func (r resolver) withUnfinishedDeletes(out outcome, past *history) outcome {
	if r.ConfigFault != nil {
		r.Status.Warn(topicConfig, "%v This instance has bootstrapped, so it is served all the same.", r.ConfigFault)
	}
	if past.payload == nil {
		return out
	}
	instance := r.State.Instance(past.instanceID)
	left := instance.Undeleted(past.payload)
	r.countDeletes(len(left))
	// With wrong settings a call could bypass the intended proxy or endpoint.
	if len(left) == 0 || r.ConfigFault != nil {
		return out
	}
	if err := instance.Sync(); err != nil {
		r.Status.Warn(topicPayload, "cannot flush the saved payload to disk (%v), so nothing is deleted. Fix: check the disk under %s.", err, r.State)
		return out
	}
	out.toDelete, out.payloadWasSaved = left, true
	return out
}

func (r resolver) warnOfOutage(err error) {
	r.Status.Warn(topicIMDS, "serving saved data in place of IMDS's: %v", err)
}
