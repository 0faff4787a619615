package userdata

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/yamlfile"
)

// maxScanDepth is how deep we look for a stub or pointer. It exceeds
// MaxMIMEDepth so that deep plain MIME can be told apart and passed through.
const maxScanDepth = 4 * MaxMIMEDepth

// Parse returns the plan for user-data that holds a stub or a pointer, and nil
// for any other, which is to be served unchanged. What only looks like a stub
// or pointer is an error: cloud-init would boot green on it, unconfigured.
func Parse(raw []byte) (*Plan, error) {
	// CAPA's include follows its boothook, but an edited document need not.
	s := &scanner{room: MaxPayloadBytes}
	layout, err := s.content(entity{body: raw}, 0)
	if err == nil && s.plan.Source == SourceCAPA && s.sawInclude {
		s = &scanner{room: MaxPayloadBytes, dropInclude: true}
		layout, err = s.content(entity{body: raw}, 0)
	}
	switch {
	case err != nil:
		return nil, err
	case s.sawInclude && s.sawBoothook && s.plan.Source != SourceCAPA:
		return nil, invalidStub("its boothook sets neither SECRET_PREFIX nor CHUNKS")
	case len(s.plan.Parts) == 0:
		return nil, nil
	case s.damage != "":
		return nil, malformed(s.damage)
	}
	s.plan.layout = layout
	if s.otherParts == 0 && len(s.slots) == 1 {
		s.plan.layout = s.slots[0]
	}
	if err := s.plan.checkLimits(); err != nil {
		return nil, err
	}
	return &s.plan, nil
}

// SourceOf names the kind of user-data, even if Parse would reject it.
func SourceOf(raw []byte) Source {
	plan, err := Parse(raw)
	switch text, _ := unwrap(raw, MaxPayloadBytes); {
	case plan != nil:
		return plan.Source
	case err == nil:
		return SourcePassthrough
	case looksLikeStub(text) || bytes.Contains(text, []byte(stubFile)):
		return SourceCAPA
	}
	return SourcePointer
}

// scanner walks user-data. Its methods return the node that replaces what
// they were given, or nil to leave it alone.
type scanner struct {
	room        int // bytes that may still be decompressed
	dropInclude bool

	plan                    Plan
	slots                   []*slot
	otherParts              int
	sawBoothook, sawInclude bool
	damage                  string // matters only if a stub or pointer turns up
}

// removed replaces a part that is left out.
type removed struct{ literal }

func (s *scanner) entity(raw []byte, depth int) (node, error) {
	e := readEntity(raw)
	if depth > maxScanDepth {
		return nil, tooDeep()
	}
	if e.boundary() == "" {
		return s.content(e, depth)
	}
	m := splitMultipart(e)
	if m.closing == nil {
		s.damage = "its MIME closing boundary is missing, so it may be cut short"
	}
	if hasMarks(m.preamble) || hasMarks(m.closing) {
		return nil, malformed("it lies outside every MIME part; check the boundary lines")
	}
	changed := false
	for i, section := range m.sections {
		replacement, err := s.entity(section.part.render(nil), depth+1)
		if err != nil {
			return nil, err
		}
		if replacement != nil {
			m.sections[i].part, changed = replacement, true
		}
	}
	if !changed {
		return nil, nil
	}
	m.sections = slices.DeleteFunc(m.sections, func(s section) bool {
		_, gone := s.part.(removed)
		return gone
	})
	if len(m.sections) == 0 {
		return removed{}, nil
	}
	return m, nil
}

// content looks at a leaf part, or at the whole user-data if e has no headers.
func (s *scanner) content(e entity, depth int) (node, error) {
	wrapped := e.content()
	text, err := unwrap(wrapped, s.room)
	if errors.Is(err, errOverLimit) {
		return nil, tooLarge(fmt.Sprintf("the user-data unpacks to more than %d MiB", MaxPayloadBytes>>20))
	} else if err != nil {
		s.damage = "its gzip stream is damaged"
	}
	s.room -= max(0, len(text)-len(wrapped))
	text = yamlfile.Normalise(text)
	trimmed := bytes.TrimLeft(text, " \t\r\n")
	boothook := isBoothook(e.mediaType(), text)

	switch {
	case isPointer(e.mediaType(), text):
		parts, tags, err := parsePointer(text)
		if err != nil {
			return nil, err
		}
		s.plan.RequireTags = append(s.plan.RequireTags, tags...)
		return s.addSlot(e, depth, SourcePointer, parts...)
	case boothook && looksLikeStub(text):
		part, err := parseStub(text)
		if err != nil {
			return nil, err
		}
		return s.addSlot(e, depth, SourceCAPA, part)
	case boothook:
		s.sawBoothook = true
	case e.mediaType() == "text/x-include-url" || startsWith(text, "#include"):
		rest, found := withoutStubInclude(text)
		s.sawInclude = s.sawInclude || found
		if found && s.dropInclude {
			return s.remainingIncludes(e, rest), nil
		}
	case isMIME(trimmed):
		if e.fields != nil {
			depth++ // a document inside a part
		}
		return s.entity(trimmed, depth)
	case templatedPointer.Match(trimmed):
		return nil, malformed("it is a jinja template, which bootseed does not render; remove the first line")
	case !hasCloudInitHeader(text) && hasMarks(text):
		return nil, malformed("it starts with neither #bootseed nor valid MIME headers")
	case !hasCloudInitHeader(text) && isUntyped(e.mediaType()) && headlessPointer.Match(text):
		return nil, malformed("its first line is not #bootseed; add that line")
	}
	s.otherParts++
	return nil, nil
}

func (s *scanner) addSlot(replaced entity, depth int, source Source, parts ...Part) (node, error) {
	if depth > MaxMIMEDepth {
		return nil, tooDeep()
	}
	if s.plan.Source != SourceCAPA {
		s.plan.Source = source
	}
	added := &slot{first: len(s.plan.Parts), count: len(parts), replaced: replaced}
	s.plan.Parts = append(s.plan.Parts, parts...)
	s.slots = append(s.slots, added)
	return added, nil
}

func (s *scanner) remainingIncludes(e entity, urls []byte) node {
	if urls == nil {
		return removed{}
	}
	s.otherParts++
	return literal(embed(append([]byte("#include\n"), urls...), e, ""))
}

func isPointer(mediaType string, text []byte) bool {
	return mediaType == "text/x-bootseed" || !hasCloudInitHeader(text) && pointerHeader.Match(bytes.TrimLeft(text, " \t\r\n"))
}

func isBoothook(mediaType string, text []byte) bool {
	return mediaType == "text/cloud-boothook" || startsWith(text, "#cloud-boothook")
}

// isUntyped reports whether cloud-init goes by a part's first line.
func isUntyped(mediaType string) bool {
	return mediaType == "" || mediaType == "text/plain" || mediaType == "text/x-not-multipart"
}

func hasMarks(text []byte) bool { return pointerMark.Match(text) || looksLikeStub(text) }

func tooDeep() error {
	return tooLarge(fmt.Sprintf("the user-data nests MIME deeper than the limit of %d", MaxMIMEDepth))
}

func malformed(problem string) error {
	return fault.New(fault.PointerInvalid, "the user-data holds a CAPA stub or #bootseed pointer, but "+problem,
		"correct the user-data, then launch again or stop and start the instance")
}
