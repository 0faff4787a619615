// Package userdata recognises CAPA stubs and #bootseed pointers in EC2
// user-data, and builds what cloud-init gets in their place. It does no I/O,
// and its errors never quote a payload.
package userdata

import (
	"fmt"
	"strconv"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/secret"
)

// Limits on one instance's user-data, all parts together.
const (
	MaxChunks       = 256
	MaxParts        = 16
	MaxPayloadBytes = 16 << 20
	MaxMIMEDepth    = 8
)

// Source says what kind of user-data an instance has.
type Source string

// The sources, as /status spells them.
const (
	SourceCAPA        Source = "capa"
	SourcePointer     Source = "pointer"
	SourcePassthrough Source = "passthrough"
)

// Store is a secret store, named as in IAM actions.
type Store string

// The supported stores.
const (
	SecretsManager Store = "secretsmanager"
	SSM            Store = "ssm"
)

// Ref locates one secret or parameter. Saved state holds its JSON form.
type Ref struct {
	Store    Store  `json:"store"`
	Name     string `json:"name"`
	Region   string `json:"region"`             // empty: the instance's
	Endpoint string `json:"endpoint,omitempty"` // a stub's own override
}

func (r Ref) String() string { return string(r.Store) + ":" + r.Name }

// Part is one payload, held in one secret or in numbered chunks.
type Part struct {
	Ref
	Chunks int    // 0: Ref itself holds the payload
	SHA256 string // lower-case hex; empty: not checked
	Delete bool
}

// Refs lists the secrets that hold the part, in order.
func (p Part) Refs() []Ref {
	if p.Chunks == 0 {
		return []Ref{p.Ref}
	}
	separator := "-"
	if p.Store == SSM {
		separator = "/"
	}
	refs := make([]Ref, p.Chunks)
	for i := range refs {
		refs[i] = p.Ref
		refs[i].Name += separator + strconv.Itoa(i)
	}
	return refs
}

// Plan says what to fetch for user-data that refers to secrets.
type Plan struct {
	Source      Source
	Parts       []Part
	RequireTags []string // patterns; see MissingTags

	layout node
}

// Assemble verifies the fetched values and returns the user-data to serve.
// values holds one entry for each of each part's Refs, in order.
func (p *Plan) Assemble(values []secret.Bytes) (secret.Bytes, error) {
	payloads := make([][]byte, len(p.Parts))
	room := MaxPayloadBytes
	for i, part := range p.Parts {
		count := max(part.Chunks, 1)
		payload, err := part.decode(values[:count], room)
		if err != nil {
			return secret.Bytes{}, err
		}
		payloads[i], values = payload, values[count:]
		room -= len(payload)
	}
	if _, alone := p.layout.(*slot); alone && len(payloads) == 1 {
		return secret.New(payloads[0]), nil
	}
	return secret.New(withMIMEVersion(p.layout.render(payloads))), nil
}

func (p *Plan) checkLimits() error {
	chunks := 0
	for _, part := range p.Parts {
		chunks += part.Chunks
	}
	switch {
	case len(p.Parts) > MaxParts:
		return tooLarge(fmt.Sprintf("the user-data names %d parts, and the limit is %d", len(p.Parts), MaxParts))
	case chunks > MaxChunks:
		return tooManyChunks()
	}
	return nil
}

// OverSizeLimit is the fault for a secret that takes the payload past its limit.
func OverSizeLimit(culprit string) error {
	return tooLarge(fmt.Sprintf("%s takes the payload past the limit of %d MiB", culprit, MaxPayloadBytes>>20))
}

func tooManyChunks() error {
	return tooLarge(fmt.Sprintf("the user-data names more than the limit of %d chunks", MaxChunks))
}

const makeSmaller = "make the bootstrap data smaller and flatter, and have it download large files itself"

func tooLarge(message string) error {
	return fault.New(fault.PayloadTooLarge, message, makeSmaller)
}
