package userdata

import (
	"bytes"
	"cmp"

	"bootseed/internal/datasource/yamlfile"
)

// Leaf is one part that cloud-init would act on: a MIME leaf, or all of
// user-data that is not MIME.
type Leaf struct {
	Text      []byte
	MediaType string // empty if cloud-init goes by the first line
	MergeType string
	// Line is where the part's body starts in the file. Encoded says that Text
	// was decoded from there, and so has line numbers of its own.
	Line    int
	Encoded bool
}

// Leaves cuts a file into its parts, in order.
func Leaves(file []byte) []Leaf { return leavesOf(entity{body: file}, Leaf{Line: 1}, 0) }

// leavesOf is given the place of e's body.
func leavesOf(e entity, at Leaf, depth int) (leaves []Leaf) {
	if depth > maxScanDepth {
		return nil // Parse reports it
	}
	after := func(skipped ...[]byte) Leaf {
		for _, text := range skipped {
			if !at.Encoded {
				at.Line += bytes.Count(text, []byte("\n"))
			}
		}
		return at
	}
	descend := func(raw []byte) {
		part := readEntity(raw)
		leaves = append(leaves, leavesOf(part, after(raw[:len(raw)-len(part.body)]), depth+1)...)
		after(part.body)
	}
	if e.boundary() != "" {
		m := splitMultipart(e)
		after(m.preamble)
		for _, section := range m.sections {
			after(section.delimiter)
			descend(section.part.render(nil))
			after(section.lineEnd)
		}
		return leaves
	}

	text, _ := unwrap(e.content(), MaxPayloadBytes) // Parse reports damage and size
	at.Encoded = at.Encoded || !bytes.Equal(text, e.body)
	text = yamlfile.Normalise(text)
	if trimmed := bytes.TrimLeft(text, " \t\r\n"); isMIME(trimmed) {
		after(text[:len(text)-len(trimmed)])
		descend(trimmed)
		return leaves
	}
	at.Text, at.MergeType = text, cmp.Or(e.header("merge-type"), e.header("x-merge-type"))
	if !isUntyped(e.mediaType()) {
		at.MediaType = e.mediaType()
	}
	return []Leaf{at}
}

// Resolves returns how many secret payloads take the leaf's place, which is 0
// unless it is a stub or pointer.
func (l Leaf) Resolves() (payloads int, err error) {
	text := l.Text
	if isPointer(l.MediaType, text) {
		parts, _, err := parsePointer(text)
		return len(parts), err
	} else if isBoothook(l.MediaType, text) && looksLikeStub(text) {
		_, err := parseStub(text)
		return 1, err
	}
	return 0, nil
}
