// Package secret holds bytes that must not be printed by accident.
package secret

import (
	"fmt"
	"io"
)

const redacted = "[redacted]"

// Bytes shows as "[redacted]" under fmt, slog and JSON.
type Bytes struct {
	// A closure, because fmt prints unexported fields without calling Format.
	reveal func() []byte
}

// New wraps b, which the caller must not change afterwards.
func New(b []byte) Bytes { return Bytes{func() []byte { return b }} }

// Reveal returns the bytes, which the caller must not change.
func (b Bytes) Reveal() []byte {
	if b.reveal == nil {
		return nil
	}
	return b.reveal()
}

// Format implements fmt.Formatter.
func (Bytes) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText implements encoding.TextMarshaler, which slog and JSON both use.
func (Bytes) MarshalText() ([]byte, error) { return []byte(redacted), nil }
