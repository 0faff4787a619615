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

// decode joins a part's values and checks that cloud-init will act on them.
func (p Part) decode(values []secret.Bytes, limit int) ([]byte, error) {
	pieces := make([][]byte, len(values))
	for i, value := range values {
		pieces[i] = value.Reveal()
	}
	joined := slices.Concat(pieces...)
	const storeAgain = "store the payload again, or replace the machine if CAPA wrote it"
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
	switch {
	// sha256sum of the author's file covers its byte-order mark, so both digests pass.
	case p.SHA256 != "" && p.SHA256 != digest(payload) && p.SHA256 != digest(stored):
		return nil, p.corrupt("does not match the pointer's sha256", "update sha256 in the pointer, or store the intended payload")
	case len(bytes.TrimSpace(payload)) == 0:
		return nil, p.corrupt("is empty", storeAgain)
	case !utf8.Valid(payload):
		return nil, p.corrupt("is not UTF-8 text, so cloud-init would ignore it", "save the payload as UTF-8 and store it again")
	case !hasCloudInitHeader(payload) && !isMIMEToCloudInit(payload):
		return nil, p.corrupt("has no header that cloud-init knows, so it would do nothing",
			"start the payload with #cloud-config, #!, ## template: jinja or MIME headers")
	}
	return payload, nil
}

func (p Part) describe() string {
	if p.Chunks == 0 {
		return p.Ref.String()
	}
	return fmt.Sprintf("%s (chunks 0 to %d)", p.Ref, p.Chunks-1)
}

func (p Part) corrupt(problem, hint string) error {
	return fault.New(fault.PayloadCorrupt, "the payload in "+p.describe()+" "+problem, hint)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// hasCloudInitHeader follows cloud-init's type_from_starts_with.
func hasCloudInitHeader(text []byte) bool {
	headers := []string{"#cloud-config", "#!", "## template: jinja", "#cloud-boothook", "#include", "#part-handler"}
	return slices.ContainsFunc(headers, func(header string) bool { return startsWith(text, header) })
}

// startsWith ignores case and leading white space, as cloud-init does.
func startsWith(text []byte, prefix string) bool {
	text = bytes.TrimSpace(text)
	return len(text) >= len(prefix) && bytes.EqualFold(text[:len(prefix)], []byte(prefix))
}
