package userdata_test

import (
	"bytes"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"strings"
	"testing"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/userdata"
)

const (
	canary     = "CANARY-91d0"
	payload    = "## template: jinja\n#cloud-config\nruncmd: [echo naïve " + canary + "]\n"
	onePointer = "#bootseed\nparts:\n  - from: ssm:/one\n"
)

func b64(data []byte) []byte { return base64.StdEncoding.AppendEncode(nil, data) }

func mustParse(t testing.TB, raw string) *userdata.Plan {
	t.Helper()
	plan, err := userdata.Parse([]byte(raw))
	if err != nil || plan == nil {
		t.Fatalf("Parse gave %v, %v for:\n%s", plan, err, raw)
	}
	return plan
}

func assemble(plan *userdata.Plan, values ...[]byte) ([]byte, error) {
	var wrapped []secret.Bytes
	for _, value := range values {
		wrapped = append(wrapped, secret.New(value))
	}
	served, err := plan.Assemble(wrapped)
	return served.Reveal(), err
}

func mustAssemble(t testing.TB, raw string, values ...[]byte) string {
	t.Helper()
	served, err := assemble(mustParse(t, raw), values...)
	if err != nil {
		t.Fatal(err)
	}
	return string(served)
}

func expectFault(t testing.TB, name string, err error, code fault.Code, mention string) {
	t.Helper()
	if err == nil || fault.From(err).Code != code || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), canary) {
		t.Errorf("%s: got %v, want %s that mentions %q and not the canary", name, err, code, mention)
	}
}

// document builds a multipart from parts that include their headers.
func document(boundary string, parts ...string) string {
	text := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"" + boundary + "\"\n\n"
	for _, part := range parts {
		text += "--" + boundary + "\n" + part + "\n"
	}
	return text + "--" + boundary + "--\n"
}

type leaf struct {
	header textproto.MIMEHeader
	body   string
}

// leaves reads a document with the standard library, as a second opinion.
func leaves(t testing.TB, text string) []leaf {
	t.Helper()
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return walk(t, textproto.MIMEHeader(message.Header), message.Body)
}

func walk(t testing.TB, header textproto.MIMEHeader, body io.Reader) (found []leaf) {
	_, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if params["boundary"] == "" {
		if header.Get("Content-Transfer-Encoding") == "base64" {
			body = base64.NewDecoder(base64.StdEncoding, body)
		}
		var content bytes.Buffer
		if _, err := content.ReadFrom(body); err != nil {
			t.Fatal(err)
		}
		return []leaf{{header, content.String()}}
	}
	for parts := multipart.NewReader(body, params["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			return found
		} else if err != nil {
			t.Fatal(err)
		}
		found = append(found, walk(t, part.Header, part)...)
	}
}

func bodies(t testing.TB, text string) (all []string) {
	for _, l := range leaves(t, text) {
		all = append(all, l.body)
	}
	return all
}
