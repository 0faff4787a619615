// Package upload stores a payload for "bootseed put".
//
// Only a single secret can be replaced atomically. So a payload in chunks, or
// one whose pointer pins a digest, goes under a name that is new each time: a
// node with the old pointer reads the old secrets, which are never touched.
package upload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/userdata"
)

// Request is what to store, and how.
type Request struct {
	Store   userdata.Store
	Name    string
	Payload []byte // as userdata.Payload returned it
	KMSKey  string
	Tags    map[string]string

	Overwrite bool // replace the secret Name, if that is where the payload goes
	Pin       bool // put the digest in the pointer
	SingleUse bool // the node deletes the secrets

	// Progress is told how many of the secrets are written. Calls do not overlap.
	Progress func(done, total int)
}

// Result is an upload that nodes can read.
type Result struct {
	Part userdata.Part
	// Fresh says that the name is new to this upload, and so is the pointer.
	Fresh bool
	// TagsErr is set if a secret was replaced, but could not be tagged.
	TagsErr error

	kmsKey string
	vault  vault
}

var validName = regexp.MustCompile(`^[A-Za-z0-9/_.-]+$`)

// Put uploads the payload. After an error the store is as it was, unless the
// error says otherwise.
func (c *Client) Put(ctx context.Context, r Request) (*Result, error) {
	if r.Store == userdata.SSM && !strings.HasPrefix(r.Name, "/") {
		r.Name = "/" + r.Name // SSM wants that of any name with a slash in it
	}
	if name := strings.NewReplacer("+", "", "=", "", "@", "").Replace(r.Name); !validName.MatchString(name) || r.Store == userdata.SSM && name != r.Name {
		return nil, fmt.Errorf("%q cannot name a secret; pass --name with letters, digits and / _ . - only", r.Name)
	}
	values := userdata.Split(r.Store, userdata.Compress(r.Payload))
	if len(values) > userdata.MaxChunks {
		fix := "have it download large files itself"
		if r.Store == userdata.SSM {
			fix = "use --store secretsmanager, whose chunks are 16 times as large"
		}
		return nil, fmt.Errorf("the payload needs %d chunks, and a node reads at most %d; %s", len(values), userdata.MaxChunks, fix)
	}
	result := &Result{
		Part:  userdata.Part{Ref: userdata.Ref{Store: r.Store, Name: r.Name, Region: c.config.Region}, Delete: r.SingleUse},
		Fresh: len(values) > 1 || r.Pin || r.SingleUse, kmsKey: r.KMSKey, vault: c.vault(r),
	}
	r.Progress(0, len(values))
	var err error
	if result.Fresh {
		// Random, not the digest: two uploads must never own the same secret.
		result.Part.Name = strings.TrimSuffix(r.Name, "/") + "." + strings.ToLower(rand.Text()[:10])
		result.Part.SHA256 = userdata.Digest(r.Payload)
		if len(values) > 1 {
			result.Part.Chunks = len(values)
		}
		err = result.createAll(ctx, values, r.Progress)
	} else if err = result.putInPlace(ctx, values[0], r); err == nil {
		r.Progress(1, 1)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// createAll writes secrets whose names are ours alone, or removes them again.
func (u *Result) createAll(ctx context.Context, values []secret.Bytes, progress func(done, total int)) error {
	var mu sync.Mutex
	var written []string // or perhaps written
	done := 0
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(u.vault.concurrency())
	for i, ref := range u.Part.Refs() {
		group.Go(func() error {
			if groupCtx.Err() != nil {
				return errInterrupted
			}
			err := u.vault.create(groupCtx, ref.Name, values[i])
			failure, _ := errors.AsType[*callError](err)
			if failure != nil && failure.exists() && failure.uncertain {
				err = nil // our own first try, whose answer was lost
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil || failure != nil && failure.uncertain {
				written = append(written, ref.Name)
			}
			if err == nil {
				done++
				progress(done, len(values))
			}
			return err
		})
	}
	err := group.Wait()
	if err == nil {
		return nil
	}
	var left []string
	var cause error
	for _, name := range written {
		// After one failure the rest would fail too, each as slowly.
		if cause == nil {
			cause = u.vault.remove(context.WithoutCancel(ctx), name)
		}
		if cause != nil {
			left = append(left, name)
		}
	}
	if cause != nil {
		return fmt.Errorf("%w\nUndoing the upload failed too: %w\nNo pointer names these secrets; delete any that exist:\n  %s", err, cause, strings.Join(left, "\n  "))
	}
	return fmt.Errorf("%w\nNothing was left behind", err)
}

// putInPlace writes one secret under the user's own name, in one call. It
// deletes nothing, since the secret may be someone else's.
func (u *Result) putInPlace(ctx context.Context, value secret.Bytes, r Request) error {
	err := u.vault.create(ctx, r.Name, value)
	failure, _ := errors.AsType[*callError](err)
	uncertain, replaced := failure != nil && failure.uncertain, false
	if failure != nil && failure.exists() && r.Overwrite {
		// SSM would otherwise fall back on the account's default key.
		if err = nil; u.kmsKey == "" {
			u.kmsKey, err = u.vault.keyOf(ctx, r.Name)
		}
		if err == nil {
			err, replaced = u.vault.replace(ctx, r.Name, value, u.kmsKey), true
		}
		failure, _ = errors.AsType[*callError](err)
		uncertain = uncertain || replaced && failure != nil && failure.uncertain
	}
	if err != nil && uncertain {
		switch same, readErr := u.vault.holds(context.WithoutCancel(ctx), r.Name, value); {
		case readErr != nil:
			return fmt.Errorf("%w\nAn answer was lost, so %s may hold the new payload, whole; put it again with --overwrite to be sure", err, r.Name)
		case same:
			err = nil
		}
	}
	switch {
	case err != nil && failure != nil && failure.exists():
		return fmt.Errorf("%s already exists in %s, and was left alone; pass --overwrite to replace it, or another --name", u.Part.Ref, u.Part.Region)
	case err != nil:
		return fmt.Errorf("%w\nNothing was changed", err)
	case replaced && len(r.Tags) > 0:
		u.TagsErr = u.vault.tag(ctx, r.Name)
	}
	return nil
}
