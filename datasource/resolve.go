package datasource

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/retry"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// resolver does the work of one run.
type resolver struct {
	Options
	pacer *metadata.Pacer
}

// outcome is what a run found.
type outcome struct {
	failure *fault.Fault
	// servable says that there is meta-data: to serve the user-data with, or,
	// after a failure, to serve rescue with.
	servable      bool
	rescueResumed bool // this boot was in rescue before the daemon restarted
	pinned        bool // see Snapshot.Pinned

	instanceID string
	tree       metadata.Tree
	crawled    time.Time
	released   bool // a token has gone out
	userData   userData

	toDelete        []userdata.Ref // only ever set with the payload on disk
	payloadWasSaved bool           // by an earlier run
	startDeleting   func()
}

// userData is user-data ready to serve.
type userData struct {
	data    secret.Bytes
	present bool
	saved   bool // fetched and written to disk by this run
	source  userdata.Source
	origin  status.Origin
}

// resolve sets bootstrapped as soon as it knows that of the instance.
func (r resolver) resolve(ctx context.Context, bootstrapped *atomic.Bool) outcome {
	standby := r.recallByDMI()
	bootstrapped.Store(standby != nil)
	identifyCtx, cancel := withOutagePatience(ctx, standby != nil)
	defer cancel()

	var out outcome
	id, err := r.readInstanceID(identifyCtx)
	switch {
	case err != nil && standby == nil:
		return outcome{failure: fault.From(err)}
	case err != nil:
		r.warnOfOutage(err)
		out = r.resumeOffline(standby)
	default:
		r.Status.Update(func(s *status.Status) { s.InstanceID = id })
		if err := r.State.DiscardOthers(id); err != nil {
			r.Status.Warn(topicDiscard, "cannot erase old state (%v); it is not served. Fix: remove it by hand.", err)
		}
		past := standby
		if past == nil || past.instanceID != id {
			past = r.recall(id)
		}
		bootstrapped.Store(past.bootstrapped())
		if past.payloadErr != nil {
			r.Status.Warn(topicPayload, "the saved payload cannot be used: %v.", past.payloadErr)
		}
		if past.bootstrapped() {
			out = r.resume(ctx, past)
		} else {
			out = r.firstBoot(ctx, id)
		}
	}
	out.pinned = bootstrapped.Load() || out.rescueResumed || out.failure == nil && out.userData.saved
	r.Status.Update(func(s *status.Status) {
		s.InstanceID, s.Source, s.ServedFrom = out.instanceID, out.userData.source, out.userData.origin
		s.Rescue = out.rescueResumed
	})
	return out
}

// gather reads the meta-data and the user-data concurrently. Neither cancels
// the other: rescue needs the meta-data most when the user-data has failed.
func gather(id string, tree func() (metadata.Tree, error), data func() (userData, error)) outcome {
	out := outcome{instanceID: id}
	var treeErr, dataErr error
	var both sync.WaitGroup
	both.Go(func() { out.tree, treeErr = tree() })
	out.userData, dataErr = data()
	both.Wait()
	out.servable, out.crawled = treeErr == nil, time.Now()
	if treeErr != nil {
		out.failure = fault.From(treeErr)
	} else if dataErr != nil {
		out.failure = fault.From(dataErr)
	}
	return out
}

func (r resolver) retry(ctx context.Context, attempt func() error) error {
	return retry.Do(ctx, r.Status.Retrying, attempt)
}

// read is a metadata.Getter that retries.
func (r resolver) read(ctx context.Context, path string) (body []byte, found bool, err error) {
	err = r.retry(ctx, func() (err error) {
		body, found, err = r.Metadata.Get(ctx, path)
		return err
	})
	return body, found, err
}

func (r resolver) readInstanceID(ctx context.Context) (id string, err error) {
	err = r.retry(ctx, func() error {
		body, _, err := r.Metadata.Get(ctx, metadata.InstanceID)
		if id = strings.TrimSpace(string(body)); err == nil && !state.ValidInstanceID(id) {
			return fault.New(fault.IMDSUnreachable, "IMDS gave no valid instance-id",
				"check that imds_endpoint, if set, names an EC2 metadata service")
		}
		return err
	})
	return id, err
}

func (r resolver) crawl(ctx context.Context) (tree metadata.Tree, err error) {
	err = r.retry(ctx, func() (err error) {
		tree, err = metadata.Crawl(ctx, r.pacer, r.read)
		return err
	})
	return tree, err
}

func (r resolver) firstCrawl(ctx context.Context) (metadata.Tree, error) {
	defer r.Status.Time(status.PhaseMetaData)()
	return r.crawl(ctx)
}

// readUserData returns IMDS's user-data, ready to be passed through.
func (r resolver) readUserData(ctx context.Context) (userData, error) {
	defer r.Status.Time(status.PhaseUserData)()
	raw, found, err := r.read(ctx, "user-data")
	if err != nil {
		return userData{}, err
	}
	plain := userData{data: secret.New(raw), present: found, source: userdata.SourcePassthrough}
	if found {
		plain.origin = status.FromIMDS
	}
	return plain, nil
}

func (u userData) sha256() string { return userdata.Digest(u.data.Reveal()) }
