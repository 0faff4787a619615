package userdata

import (
	"bytes"
	"io"
	"mime/quotedprintable"
	"regexp"
	"slices"
	"strings"
)

// mime/multipart cannot say where a part lies in its input, and untouched
// parts must keep their exact bytes, so this file does its own splitting. It
// is as lenient as Python's email package, which cloud-init uses.

var (
	headerLine    = regexp.MustCompile(`^[A-Za-z][!-9;-~]*:`)
	boundaryParam = regexp.MustCompile(`(?i);\s*boundary\s*=\s*(?:"([^"]+)"|([^\s;"]+))`)
)

// entity is a MIME document or part, cut up without losing a byte.
type entity struct {
	fields []string // raw header fields, with their folds and line ends
	gap    []byte   // the blank line after them
	body   []byte
}

func readEntity(raw []byte) entity {
	var e entity
	start, end := 0, 0 // of the field being read
	for line := range bytes.Lines(raw) {
		if folded := end > 0 && (line[0] == ' ' || line[0] == '\t'); !folded {
			if !headerLine.Match(line) {
				if len(trimLineEnd(line)) == 0 {
					e.gap = line
				}
				break
			}
			if end > 0 {
				e.fields = append(e.fields, string(raw[start:end]))
			}
			start = end
		}
		end += len(line)
	}
	if end > 0 {
		e.fields = append(e.fields, string(raw[start:end]))
	}
	e.body = raw[end+len(e.gap):]
	return e
}

// fieldIs reports whether a raw header field has one of the lower-case names.
func fieldIs(field string, names ...string) bool {
	name, _, _ := strings.Cut(field, ":")
	return slices.Contains(names, strings.ToLower(name))
}

// header returns the unfolded value of the first field of that lower-case name.
func (e entity) header(name string) string {
	for _, field := range e.fields {
		if fieldIs(field, name) {
			return strings.TrimSpace(strings.NewReplacer("\r", "", "\n", "").Replace(field[len(name)+1:]))
		}
	}
	return ""
}

func (e entity) mediaType() string {
	mediaType, _, _ := strings.Cut(e.header("content-type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// boundary is empty unless the entity is a multipart.
func (e entity) boundary() string {
	match := boundaryParam.FindStringSubmatch(e.header("content-type"))
	if match == nil || !strings.HasPrefix(e.mediaType(), "multipart/") {
		return ""
	}
	return match[1] + match[2]
}

// content undoes the transfer encoding. Base64 is left to unwrap.
func (e entity) content() []byte {
	if strings.EqualFold(e.header("content-transfer-encoding"), "quoted-printable") {
		if decoded, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(e.body))); err == nil {
			return decoded
		}
	}
	return e.body
}

// isMIME reports whether text starts with MIME headers.
func isMIME(text []byte) bool {
	e := readEntity(text)
	return e.header("mime-version") != "" || e.header("content-type") != ""
}

// isMIMEToCloudInit adds cloud-init's own test, from convert_string.
func isMIMEToCloudInit(text []byte) bool {
	return isMIME(text) && bytes.Contains(bytes.ToLower(text[:min(len(text), 4096)]), []byte("mime-version:"))
}

// section is one part of a multipart body with its framing.
type section struct {
	delimiter []byte // the whole line
	part      node
	lineEnd   []byte // belongs to the next delimiter
}

// splitMultipart cuts e's body into literal sections. The result's closing is
// nil if the closing delimiter is missing.
func splitMultipart(e entity) *multipart {
	m := &multipart{fields: e.fields, gap: e.gap, boundary: e.boundary()}
	start, offset := 0, 0
	endSection := func() {
		text := e.body[start:offset]
		if len(m.sections) == 0 {
			m.preamble = text
			return
		}
		last, part := &m.sections[len(m.sections)-1], trimLineEnd(text)
		last.part, last.lineEnd = literal(part), text[len(part):]
	}
	for line := range bytes.Lines(e.body) {
		if found, closing := isDelimiter(line, m.boundary); found {
			endSection()
			if closing {
				m.closing = e.body[offset:]
				return m
			}
			m.sections = append(m.sections, section{delimiter: line})
			start = offset + len(line)
		}
		offset += len(line)
	}
	endSection()
	return m
}

func isDelimiter(line []byte, boundary string) (found, closing bool) {
	if !bytes.HasPrefix(line, []byte("--")) {
		return false, false
	}
	rest, found := bytes.CutPrefix(line[2:], []byte(boundary))
	rest, closing = bytes.CutPrefix(rest, []byte("--"))
	return found && len(bytes.Trim(rest, " \t\r\n")) == 0, closing
}

func trimLineEnd(text []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r"))
}
