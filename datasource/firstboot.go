package datasource

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

const (
	concurrentReads = 16
	// maxFetchedBytes allows for a payload at the limit, stored as base64.
	maxFetchedBytes = userdata.MaxPayloadBytes * 3 / 2
)

// firstBoot resolves an instance that has not bootstrapped.
func (r resolver) firstBoot(ctx context.Context, id string) outcome {
	rescue, _ := r.State.Instance(id).LoadRescue() // unreadable: try afresh
	resumed := rescue != nil && rescue.BootID != "" && rescue.BootID == r.Host.BootID()
	var toDelete []userdata.Ref
	out := gather(id, func() (metadata.Tree, error) { return r.firstCrawl(ctx) }, func() (data userData, err error) {
		switch {
		case resumed:
			return userData{source: rescue.Source}, &rescue.Cause
		case r.ConfigFault != nil:
			return userData{}, r.ConfigFault
		}
		data, toDelete, err = r.bootstrap(ctx, id)
		return data, err
	})
	out.rescueResumed, out.toDelete = resumed, toDelete
	return out
}

// bootstrap keeps the order of work: fetch, verify, save, and only then name
// the secrets that may be deleted.
func (r resolver) bootstrap(ctx context.Context, id string) (userData, []userdata.Ref, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.Store.FetchCredentials(ctx)
	original, err := r.readUserData(ctx)
	if err != nil {
		return userData{}, nil, err
	}
	plan, err := userdata.Parse(original.data.Reveal())
	if err != nil {
		return userData{source: userdata.SourceOf(original.data.Reveal())}, nil, err
	} else if plan == nil {
		return original, nil, nil
	}
	r.Status.Update(func(s *status.Status) { s.Source = plan.Source })
	payload, err := r.fetchPayload(ctx, id, plan)
	if err != nil {
		return userData{source: plan.Source}, nil, err
	}
	payload.OriginSHA256 = original.sha256()
	data := userData{data: payload.UserData, present: true, source: plan.Source, origin: status.FromStore}

	defer r.Status.Time(status.PhaseSave)()
	if err := r.State.Instance(id).SavePayload(payload); err != nil {
		r.Status.Warn(topicPayload, "cannot save the payload (%v), so it is served from memory and nothing is deleted. Fix: make room in %s.", err, r.State)
		r.Status.Update(func(s *status.Status) { s.UndeletedSecrets = len(payload.Delete) })
		return data, nil, nil
	}
	data.saved = true
	r.countDeletes(len(payload.Delete))
	return data, payload.Delete, nil
}

func (r resolver) fetchPayload(ctx context.Context, id string, plan *userdata.Plan) (state.Payload, error) {
	payload := state.Payload{Source: plan.Source}
	var refs []userdata.Ref
	var err error
	for _, part := range plan.Parts {
		if part.Region == "" {
			if part.Region, err = r.readRegion(ctx); err != nil {
				return payload, err
			}
		}
		for _, ref := range part.Refs() {
			refs = append(refs, ref)
			if part.Delete && !slices.Contains(payload.Delete, ref) {
				payload.Delete = append(payload.Delete, ref)
			}
		}
	}
	values, err := r.fetch(ctx, refs)
	if err != nil {
		return payload, err
	}
	stop := r.Status.Time(status.PhaseVerify)
	payload.UserData, err = plan.Assemble(values)
	stop()
	// Tags come before the save: an instance with a saved payload never waits again.
	if err == nil && len(plan.RequireTags) > 0 {
		err = r.awaitTags(ctx, id, plan.RequireTags)
	}
	return payload, err
}

// fetch retries each secret on its own, so that one slow chunk does not make
// a throttled fleet read the others again.
func (r resolver) fetch(ctx context.Context, refs []userdata.Ref) ([]secret.Bytes, error) {
	defer r.Status.Time(status.PhaseFetch)()
	values, errs := make([]secret.Bytes, len(refs)), make([]error, len(refs))
	var total atomic.Int64
	turn := make(chan struct{}, 1)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentReads)
	for i, ref := range refs {
		group.Go(func() error {
			values[i], errs[i] = r.fetchOne(groupCtx, ref, turn)
			if total.Add(int64(len(values[i].Reveal()))) > maxFetchedBytes {
				return userdata.OverSizeLimit(ref.String())
			}
			return errs[i]
		})
	}
	err := group.Wait()
	if err != nil && fault.From(err).Code.Retryable() {
		// At the deadline all give up at once. Name the first, so that the words are stable.
		err = cmp.Or(errs...)
	}
	return values, err
}

// fetchOne waits for its turn once it has been throttled. A node that asks for
// one chunk at a time wastes fewer of the fleet's calls, and is whole sooner.
func (r resolver) fetchOne(ctx context.Context, ref userdata.Ref, turn chan struct{}) (value secret.Bytes, err error) {
	hasTurn := false
	err = r.retry(ctx, func() (err error) {
		if value, err = r.Store.Get(ctx, ref); err != nil && !hasTurn && fault.From(err).Code == fault.Throttled {
			select {
			case turn <- struct{}{}:
				hasTurn = true
			case <-ctx.Done():
			}
		}
		return err
	})
	if hasTurn {
		<-turn
	}
	return value, err
}

func (r resolver) readRegion(ctx context.Context) (string, error) {
	region, found, err := r.read(ctx, "meta-data/placement/region")
	if found || err != nil {
		return strings.TrimSpace(string(region)), err
	}
	body, _, err := r.read(ctx, metadata.IdentityDocument)
	var document struct{ Region string }
	if err == nil && (json.Unmarshal(body, &document) != nil || document.Region == "") {
		err = fault.New(fault.IMDSUnreachable, "IMDS does not say which region this instance is in", "set region in the pointer")
	}
	return document.Region, err
}

func (r resolver) awaitTags(ctx context.Context, id string, patterns []string) error {
	defer r.Status.Time(status.PhaseTags)()
	region, err := r.readRegion(ctx)
	if err != nil {
		return err
	}
	return r.retry(ctx, func() error {
		missing, err := MissingTags(ctx, r.Metadata, r.Store, region, id, patterns)
		if len(missing) > 0 {
			return fault.New(fault.TagsMissing, fmt.Sprintf("instance %s has no tag key that matches %s", id, strings.Join(missing, ", ")),
				"add the tag with aws ec2 create-tags, or correct require_tags in the pointer, then reboot")
		}
		return err
	})
}

// MissingTags looks once, and returns the patterns that match none of the instance's tag keys.
func MissingTags(ctx context.Context, imds Metadata, api Store, region, id string, patterns []string) ([]string, error) {
	// IMDS's tags need no IAM grant, but they are off by default.
	listing, _, _ := imds.Get(ctx, "meta-data/tags/instance/")
	if len(userdata.MissingTags(patterns, strings.Fields(string(listing)))) == 0 {
		return nil, nil
	}
	keys, err := api.TagKeys(ctx, region, id)
	if err != nil {
		return nil, err
	}
	return userdata.MissingTags(patterns, keys), nil
}
