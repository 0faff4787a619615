package userdata

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/secret"
)

const (
	jinjaHeader = "## template: jinja"
	storeAgain  = "store the payload again, or replace the machine if CAPA wrote it"
)

// decode joins a part's values and checks that cloud-init will act on them.
func (p Part) decode(values []secret.Bytes, limit int) ([]byte, error) {
	pieces := make([][]byte, len(values))
	for i, value := range values {
		pieces[i] = value.Reveal()
	}
	joined := slices.Concat(pieces...)
	if p.Chunks > 0 {
		if decoded, ok := decodeBase64(joined); ok {
			joined = decoded
		}
		// The gzip CRC is the only proof that no chunk is missing or out of order.
		if !isGzip(joined) {
			return nil, p.corrupt("does not join into a gzip stream", storeAgain)
		}
	}
	stored, err := unwrap(joined, limit)
	if errors.Is(err, errOverLimit) {
		return nil, OverSizeLimit(p.describe())
	} else if err != nil {
		return nil, p.corrupt("fails its gzip check, so it is cut short, altered or out of order", storeAgain)
	}

	payload := dropBOM(stored)
	// sha256sum of the author's file covers its byte-order mark, so both digests pass.
	if p.SHA256 != "" && p.SHA256 != Digest(payload) && p.SHA256 != Digest(stored) {
		return nil, p.corrupt("does not match the pointer's sha256", "update sha256 in the pointer, or store the intended payload")
	} else if flaw := findFlaw(payload); flaw != nil {
		return nil, p.corrupt(flaw.Problem, flaw.Fix)
	}
	return payload, nil
}

// Flaw is why a node would refuse a payload.
type Flaw struct {
	Code    fault.Code
	Line    int
	Problem string // a predicate, such as "is empty"
	Fix     string
}

// findFlaw looks for what would make cloud-init boot green and do nothing.
func findFlaw(payload []byte) *Flaw {
	text := bytes.TrimLeft(payload, " \t\r\n")
	flawAt := func(rest []byte, problem, fix string) *Flaw {
		return &Flaw{fault.PayloadCorrupt, LineOf(payload, len(payload)-len(rest)), problem, fix}
	}
	_, rendered, _ := bytes.Cut(text, []byte("\n"))
	switch {
	case len(bytes.TrimSpace(payload)) == 0:
		return flawAt(payload, "is empty", storeAgain)
	case !utf8.Valid(payload):
		return flawAt(skipValidUTF8(payload), "is not UTF-8 text, so cloud-init would ignore it", "save the payload as UTF-8 and store it again")
	case !hasCloudInitHeader(payload) && !isMIMEToCloudInit(payload):
		return flawAt(text, "has no header that cloud-init knows, so it would do nothing",
			"start the payload with #cloud-config, #!, ## template: jinja or MIME headers")
	case startsWith(text, jinjaHeader) && len(text) < len(payload):
		return flawAt(text, "has white space before its jinja line, so cloud-init would ignore it", "make ## template: jinja the very start of the payload")
	// A template may yet print its own header.
	case startsWith(text, jinjaHeader) && !hasCloudInitHeader(rendered) && !startsWith(rendered, "{"):
		return flawAt(rendered, "has no header after its jinja line, so it would do nothing", "put #cloud-config or #! on the next line")
	}
	return nil
}

func skipValidUTF8(text []byte) []byte {
	for {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size <= 1 {
			return text
		}
		text = text[size:]
	}
}

// LineOf returns the number of the line that offset is on.
func LineOf(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

func (p Part) describe() string {
	if p.Chunks == 0 {
		return p.Ref.String()
	}
	return fmt.Sprintf("%s (chunks 0 to %d)", p.Ref, p.Chunks-1)
}

func (p Part) corrupt(problem, hint string) error {
	return fault.New(fault.PayloadCorrupt, "the payload in "+p.describe()+" "+problem, hint)
}

// Digest is a pointer's sha256 for a payload.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// hasCloudInitHeader follows cloud-init's type_from_starts_with.
func hasCloudInitHeader(text []byte) bool {
	headers := []string{"#cloud-config", "#!", jinjaHeader, "#cloud-boothook", "#include", "#part-handler"}
	return slices.ContainsFunc(headers, func(header string) bool { return startsWith(text, header) })
}

// startsWith ignores case and leading white space, as cloud-init does.
func startsWith(text []byte, prefix string) bool {
	text = bytes.TrimSpace(text)
	return len(text) >= len(prefix) && bytes.EqualFold(text[:len(prefix)], []byte(prefix))
}
