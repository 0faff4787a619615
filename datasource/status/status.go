// Package status records what happened this boot. One record feeds /status,
// the journal, the console, systemd and the metrics, so all use the same words.
package status

import (
	"fmt"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

// State is the outcome so far.
type State string

// The states, as /status spells them.
const (
	Waiting State = "waiting"
	Ready   State = "ready"
	Failed  State = "failed"
)

// Phase is a timed step of the work.
type Phase string

// The phases. PhaseMetaData runs beside the others.
const (
	PhaseMetaData Phase = "meta_data"
	PhaseUserData Phase = "user_data"
	PhaseFetch    Phase = "fetch"
	PhaseVerify   Phase = "verify"
	PhaseTags     Phase = "tags"
	PhaseSave     Phase = "save"
	PhaseTotal    Phase = "total"
)

// Origin says where the user-data being served was read this boot.
type Origin string

// The origins, as /status spells them.
const (
	FromIMDS      Origin = "imds"
	FromStore     Origin = "store"
	FromState     Origin = "state"
	FromCloudInit Origin = "cloud-init"
)

// Status is the JSON of GET /status. Its fields are released interface.
type Status struct {
	State      State           `json:"state"`
	InstanceID string          `json:"instance_id"`
	Source     userdata.Source `json:"source"`
	ServedFrom Origin          `json:"served_from"`
	Rescue     bool            `json:"rescue"`
	Error      *fault.Fault    `json:"error,omitempty"`
	Warnings   []string        `json:"warnings"`
	// PendingDeletes are still being tried. UndeletedSecrets also counts those
	// that are kept because the payload could not be saved.
	PendingDeletes   int                `json:"pending_deletes"`
	UndeletedSecrets int                `json:"undeleted_secrets"`
	PhaseSeconds     map[Phase]float64  `json:"phase_seconds"`
	Retries          map[fault.Code]int `json:"retries"`
	Version          string             `json:"version"`
}

// Summary is the status in one line.
func (s Status) Summary() string {
	switch {
	case s.Error != nil:
		return fmt.Sprintf("%s: %v", s.State, s.Error)
	case s.State == Waiting:
		return "waiting: reading IMDS and the secret store, with no error so far"
	case s.ServedFrom == "":
		return fmt.Sprintf("%s: serving no user-data to %s", s.State, s.InstanceID)
	}
	return fmt.Sprintf("%s: serving %s user-data (read from %s) to %s", s.State, s.Source, s.ServedFrom, s.InstanceID)
}
