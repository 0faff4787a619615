// Package datasource decides what cloud-init is served this boot: it resolves
// IMDS, the secret stores and saved state into an immutable Snapshot. It is the
// only package that retries.
package datasource

import (
	"context"
	"time"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// Snapshot is all that one crawl by cloud-init reads.
type Snapshot struct {
	MetaData    metadata.Tree
	UserData    secret.Bytes
	HasUserData bool // false: answer 404, as IMDS does
	// Pinned says that the disk holds enough for a restarted daemon to make the
	// same choice between the real user-data and rescue.
	Pinned bool
}

// Metadata is the real IMDS. Its errors are faults.
type Metadata interface {
	// Get is a metadata.Getter that also reads "user-data".
	Get(ctx context.Context, path string) (body []byte, found bool, err error)
	// Routable reports whether trying Get makes sense yet.
	Routable() bool
}

// Store is the AWS APIs. Its errors are faults.
type Store interface {
	// WarmUp and FetchCredentials only save a later call some time.
	WarmUp()
	FetchCredentials(ctx context.Context)
	Get(ctx context.Context, ref userdata.Ref) (secret.Bytes, error)
	// Delete succeeds if the secret is already gone.
	Delete(ctx context.Context, ref userdata.Ref) error
	TagKeys(ctx context.Context, region, instanceID string) ([]string, error)
}

// Options are a Gate's collaborators and settings.
type Options struct {
	Metadata Metadata
	Store    Store
	State    state.Dir
	Host     host.Host
	Status   *status.Recorder
	Deadline time.Duration
	// ConfigFault is set if the settings file is wrong.
	ConfigFault *fault.Fault
	// OnDemand starts no work before a token request: this boot has its outcome.
	OnDemand bool
}

// Topics of warnings.
const (
	topicConfig   = "config"
	topicDelete   = "delete"
	topicDiscard  = "discard"
	topicIMDS     = "imds"
	topicMachine  = "machine"
	topicPayload  = "payload"
	topicRescue   = "rescue"
	topicUserData = "user-data"
)
