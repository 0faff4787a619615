// Package fault describes why a boot cannot go on: a stable code, what is at
// fault, and the fix.
package fault

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Code names a cause. Codes are released interface: add, but never rename.
type Code string

// docs/troubleshooting.md has an entry for each code.
const (
	IMDSUnreachable     Code = "imds-unreachable"
	IMDSDisabled        Code = "imds-disabled"
	NoInstanceRole      Code = "no-instance-role"
	DNSFailed           Code = "dns-failed"
	EndpointUnreachable Code = "endpoint-unreachable"
	TLSFailed           Code = "tls-failed"
	ClockSkew           Code = "clock-skew"
	AccessDenied        Code = "access-denied"
	KMSDenied           Code = "kms-denied"
	Throttled           Code = "throttled"
	StoreError          Code = "store-error"
	SecretNotFound      Code = "secret-not-found"
	PointerInvalid      Code = "pointer-invalid"
	PayloadCorrupt      Code = "payload-corrupt"
	PayloadTooLarge     Code = "payload-too-large"
	TagsMissing         Code = "tags-missing"
	ConfigInvalid       Code = "config-invalid"
)

// Codes lists every code.
func Codes() []Code {
	return []Code{
		IMDSUnreachable, IMDSDisabled, NoInstanceRole, DNSFailed, EndpointUnreachable, TLSFailed,
		ClockSkew, AccessDenied, KMSDenied, Throttled, StoreError, SecretNotFound,
		PointerInvalid, PayloadCorrupt, PayloadTooLarge, TagsMissing, ConfigInvalid,
	}
}

// Retryable reports whether time can mend the cause.
func (c Code) Retryable() bool {
	switch c {
	case IMDSDisabled, PointerInvalid, PayloadCorrupt, PayloadTooLarge, ConfigInvalid:
		return false
	}
	return true
}

// Fault is an error fit for the console and for any local user to read. It
// wraps nothing, because a library's error text can quote a response body.
type Fault struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// New returns a fault. The message names what is at fault; the hint, the fix.
func New(code Code, message, hint string) *Fault {
	return &Fault{Code: code, Message: Printable(message), Hint: Printable(hint)}
}

func (f *Fault) Error() string {
	return fmt.Sprintf("%s: %s. Fix: %s.", f.Code, f.Message, f.Hint)
}

// From returns the fault in err. Adapters classify all their errors, so any
// other error is a bug, and only its type is safe to show.
func From(err error) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	return New(StoreError, fmt.Sprintf("unclassified error of type %T", err),
		"reboot to try again, and report this as a bootseed bug")
}

// Printable makes text safe for one line of a terminal, a log or a systemd
// notification, by escaping control characters and capping the length.
func Printable(text string) string {
	const maxBytes = 3000
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() >= maxBytes:
			return out.String() + "..."
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
