// Package metadata copies EC2's meta-data and identity trees into memory.
package metadata

import (
	"encoding/json"
	"maps"
	"strings"
)

// Paths below the API version.
const (
	Root             = "meta-data/"
	InstanceID       = "meta-data/instance-id"
	IdentityDocument = identityRoot + "document"
	identityRoot     = "dynamic/instance-identity/"
)

// Tree maps a path below the API version to its body. A directory's path ends
// in a slash and its body is its listing. A tree is never changed once built.
type Tree map[string][]byte

// Get ignores a trailing slash, as IMDS does.
func (t Tree) Get(path string) ([]byte, bool) {
	path = strings.TrimSuffix(path, "/")
	if body, ok := t[path]; ok {
		return body, true
	}
	body, ok := t[path+"/"]
	return body, ok
}

// InstanceID returns the ID of the instance that the tree describes.
func (t Tree) InstanceID() string { return strings.TrimSpace(string(t[InstanceID])) }

// WithInstanceID returns a copy under another ID. It changes the identity
// document too, because cloud-init prefers that one.
func (t Tree) WithInstanceID(id string) Tree {
	renamed := maps.Clone(t)
	renamed[InstanceID] = []byte(id)
	var document map[string]json.RawMessage
	if json.Unmarshal(t[IdentityDocument], &document) == nil && document != nil {
		// Neither call can fail on a string and on values that were just decoded.
		document["instanceId"], _ = json.Marshal(id)
		renamed[IdentityDocument], _ = json.MarshalIndent(document, "", "  ")
	}
	return renamed
}
