package userdata

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"mime"
	"slices"
	"strings"
)

// node is a MIME entity that may have payloads missing from it.
type node interface {
	render(payloads [][]byte) []byte
}

// literal is an entity that is served as it came.
type literal []byte

func (l literal) render([][]byte) []byte { return l }

// slot stands where a stub or pointer stood.
type slot struct {
	first, count int    // its range of Plan.Parts
	replaced     entity // zero outside MIME
}

func (s *slot) render(payloads [][]byte) []byte {
	if s.count == 1 {
		return embed(payloads[s.first], s.replaced, "")
	}
	const boundary = "bootseed"
	m := &multipart{
		fields:   []string{"Content-Type: multipart/mixed; boundary=\"" + boundary + "\"\n"},
		gap:      []byte("\n"),
		boundary: boundary,
		closing:  []byte("--" + boundary + "--\n"),
	}
	for i, payload := range payloads[s.first : s.first+s.count] {
		// cloud-init stores scripts by file name, so equal names would overwrite.
		part := embed(payload, s.replaced, fmt.Sprintf("-%02d", i+1))
		m.sections = append(m.sections, section{[]byte("--" + boundary + "\n"), literal(part), []byte("\n")})
	}
	return m.render(nil)
}

// embed makes a MIME part of a payload, with the file name and the other
// headers, such as Merge-Type, of the part that it replaces.
func embed(payload []byte, replaced entity, nameSuffix string) []byte {
	var out bytes.Buffer
	for _, field := range replaced.fields {
		if !fieldIs(field, "mime-version", "content-type", "content-transfer-encoding", "content-length", "content-disposition") {
			out.WriteString(strings.TrimRight(field, "\r\n") + "\n")
		}
	}
	if name := replaced.fileName(); name != "" {
		disposition := mime.FormatMediaType("attachment", map[string]string{"filename": name + nameSuffix})
		out.WriteString("Content-Disposition: " + disposition + "\n")
	}
	if isMIME(payload) {
		out.Write(payload)
		return out.Bytes()
	}
	// cloud-init garbles raw non-ASCII, and an explicit type would bypass jinja.
	out.WriteString("Content-Type: text/plain; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n")
	const bytesPerLine = 57
	for line := range slices.Chunk(payload, bytesPerLine) {
		out.Write(base64.StdEncoding.AppendEncode(out.AvailableBuffer(), line))
		out.WriteByte('\n')
	}
	return out.Bytes()
}

func (e entity) fileName() string {
	if _, params, _ := mime.ParseMediaType(e.header("content-disposition")); params["filename"] != "" {
		return params["filename"]
	}
	_, params, _ := mime.ParseMediaType(e.header("content-type"))
	return params["name"]
}

// multipart is a container whose framing is kept byte for byte.
type multipart struct {
	fields   []string
	gap      []byte
	boundary string
	preamble []byte
	sections []section
	closing  []byte // the closing delimiter and all after it
}

func (m *multipart) render(payloads [][]byte) []byte {
	parts := make([][]byte, len(m.sections))
	for i, section := range m.sections {
		parts[i] = section.part.render(payloads)
	}
	// Authors copy boundaries such as "//" from the same examples. A nested
	// payload that shares ours would end this document early, silently.
	boundary := m.boundary
	for n := 1; holdsDelimiter(parts, boundary); n++ {
		boundary = fmt.Sprintf("bootseed-%d", n)
	}

	var out bytes.Buffer
	for _, field := range m.fields {
		if boundary != m.boundary && fieldIs(field, "content-type") {
			field = boundaryParam.ReplaceAllLiteralString(field, `; boundary="`+boundary+`"`)
		}
		out.WriteString(field)
	}
	out.Write(m.gap)
	out.Write(m.preamble)
	writeDelimiter := func(original []byte) {
		out.WriteString("--" + boundary)
		out.Write(original[len("--"+m.boundary):])
	}
	for i, section := range m.sections {
		writeDelimiter(section.delimiter)
		out.Write(parts[i])
		out.Write(section.lineEnd)
	}
	writeDelimiter(m.closing)
	return out.Bytes()
}

func holdsDelimiter(parts [][]byte, boundary string) bool {
	for _, part := range parts {
		for line := range bytes.Lines(part) {
			if found, _ := isDelimiter(line, boundary); found {
				return true
			}
		}
	}
	return false
}

// withMIMEVersion adds the header without which cloud-init sees no MIME.
func withMIMEVersion(document []byte) []byte {
	if isMIMEToCloudInit(document) {
		return document
	}
	return append([]byte("MIME-Version: 1.0\n"), document...)
}
