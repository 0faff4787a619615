package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/secret"
)

// This file is the inverse of reading: it makes what a node then resolves.

// Payload returns what a node would serve if a secret held file, or why it
// would refuse it.
func Payload(file []byte) ([]byte, *Flaw) {
	stored, err := unwrap(file, MaxPayloadBytes)
	if errors.Is(err, errOverLimit) {
		return nil, &Flaw{fault.PayloadTooLarge, 1, fmt.Sprintf("is over the limit of %d MiB", MaxPayloadBytes>>20), makeSmaller}
	} else if err != nil {
		return nil, &Flaw{fault.PayloadCorrupt, 1, "is a damaged gzip stream", "compress it again, or use the plain file"}
	}
	payload := dropBOM(stored)
	flaw := findFlaw(payload)
	if flaw != nil && !isGzip(file) {
		// A plain word or two can pass for base64, and would then seem to be binary.
		flaw = findFlaw(dropBOM(file))
	}
	return payload, flaw
}

// Compress is the slow half of storing a payload, and the same for both stores.
func Compress(payload []byte) []byte {
	var zipped bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression) // the level is valid, and memory takes every write
	_, _ = writer.Write(payload)
	_ = writer.Close()
	return zipped.Bytes()
}

// Split cuts a compressed payload into values that fit the store.
func Split(store Store, compressed []byte) []secret.Bytes {
	encoded, size := compressed, 64000 // a secret holds 65,536 bytes
	if store == SSM {
		encoded, size = base64.StdEncoding.AppendEncode(nil, encoded), 4000 // a standard parameter, 4,096 characters
	}
	var values []secret.Bytes
	for value := range slices.Chunk(encoded, size) {
		values = append(values, secret.New(value))
	}
	return values
}

// FormatPointer returns the pointer to one part.
func FormatPointer(part Part, requireTags []string) string {
	// A valid name and region need no quotes in YAML, but a tag pattern may.
	text := fmt.Sprintf("#bootseed\nparts:\n  - from: %s\n    region: %s\n", part.Ref, part.Region)
	if part.Chunks > 0 {
		text += fmt.Sprintf("    chunks: %d\n", part.Chunks)
	}
	if part.SHA256 != "" {
		text += "    sha256: " + part.SHA256 + "\n"
	}
	if part.Delete {
		text += "    delete: true\n"
	}
	var quoted []string
	for _, pattern := range requireTags {
		quoted = append(quoted, strconv.QuoteToASCII(pattern))
	}
	if len(quoted) > 0 {
		text += "require_tags: [" + strings.Join(quoted, ", ") + "]\n"
	}
	return text
}
