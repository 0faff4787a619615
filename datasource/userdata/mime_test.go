package userdata_test

import (
	"slices"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

const (
	script      = "#!/bin/sh\necho second\n"
	pointerPart = "Content-Type: text/x-bootseed\n\nparts: [{from: 'ssm:/one'}]"
	includePart = "content-type: text/x-include-url\n\nfile:///etc/secret-userdata.txt\n"
)

func TestOtherPartsKeepTheirBytes(t *testing.T) {
	const before = "Content-Type: multipart/mixed;\r\n boundary=b\r\nMime-Version: 1.0\r\n\r\npreamble\r\n" +
		"--b \r\nx-odd:   header\r\n\tfolded\r\n\r\n#!/bin/sh\n--bb\n\r\n--b\r\n"
	const after = "\r\n--b\r\n\r\n#cloud-config\n\r\n--b--\r\nepilogue"
	served := mustAssemble(t, before+"Content-Disposition: attachment; filename=\"a b.cfg\"\r\nMerge-Type: list(append)\r\n"+pointerPart+after, []byte(payload))
	if !strings.HasPrefix(served, before) || !strings.HasSuffix(served, after) {
		t.Fatalf("the other parts changed:\n%s", served)
	}
	got := leaves(t, served)[1]
	if got.body != payload || got.header.Get("Merge-Type") != "list(append)" || !strings.Contains(got.header.Get("Content-Disposition"), `"a b.cfg"`) ||
		!strings.HasPrefix(got.header.Get("Content-Type"), "text/plain") || got.header.Get("Content-Transfer-Encoding") != "base64" {
		t.Errorf("got %+v", got)
	}
}

func TestReferencesInsideMIME(t *testing.T) {
	stubPart := "content-type: text/cloud-boothook\n\n" + fakeaws.NewStub(fakeaws.SSM, "eu-west-1", "id", 1).Script()
	encoded := func(mediaType string, data []byte) string {
		return "Content-Type: " + mediaType + "\nContent-Transfer-Encoding: base64\n\n" + string(b64(data))
	}
	for name, c := range map[string]struct {
		parts, want []string
	}{
		"stub":                     {[]string{stubPart, includePart, "\n" + script}, []string{payload, script}},
		"include first":            {[]string{includePart, "\n" + script, stubPart}, []string{script, payload}},
		"include with another URL": {[]string{stubPart, includePart + "https://example.test/x\n"}, []string{payload, "#include\nhttps://example.test/x\n"}},
		"nested stub":              {[]string{document("in", stubPart, includePart), "\n" + script}, []string{payload, script}},
		"stub as an encoded part":  {[]string{encoded("text/plain", []byte(document("in", stubPart, includePart))), "\n" + script}, []string{payload, script}},
		"pointer by first line":    {[]string{"\n" + script, "Content-Type: text/cloud-config\n\n" + onePointer}, []string{script, payload}},
		"gzipped pointer":          {[]string{encoded("application/x-gzip", fakeaws.Gzip([]byte(onePointer))), "\n" + script}, []string{payload, script}},
		"quoted-printable pointer": {[]string{"Content-Transfer-Encoding: quoted-printable\n\n=23boot=\nseed" + onePointer[9:], "\n" + script}, []string{payload, script}},
	} {
		served := mustAssemble(t, document("b", c.parts...), fakeaws.Gzip([]byte(payload)))
		if got := bodies(t, served); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestSeveralPayloadsKeepTheirOrderAndGetTheirOwnNames(t *testing.T) {
	two := onePointer + "  - from: ssm:/two\n"
	if got := bodies(t, mustAssemble(t, two, []byte(payload), []byte(script))); !slices.Equal(got, []string{payload, script}) {
		t.Errorf("got %q", got)
	}
	named := leaves(t, mustAssemble(t, document("b", "Content-Type: text/plain; name=run\n\n"+two), []byte(script), []byte(script)))
	for i, want := range []string{"attachment; filename=run-01", "attachment; filename=run-02"} {
		if got := named[i].header.Get("Content-Disposition"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMIMEPayloadMayShareTheOuterBoundary(t *testing.T) {
	inner := document("//", "\n"+payload)
	served := mustAssemble(t, document("//", pointerPart, "\n"+script), []byte(inner))
	if got := bodies(t, served); !slices.Equal(got, []string{payload, script}) || !strings.Contains(served, inner) {
		t.Errorf("got %q from:\n%s", got, served)
	}
}

func TestMissingMIMEVersionIsAdded(t *testing.T) {
	raw := strings.TrimPrefix(document("b", pointerPart, "\n"+script), "MIME-Version: 1.0\n")
	if served := mustAssemble(t, raw, []byte(payload)); !strings.HasPrefix(served, "MIME-Version: 1.0\n") {
		t.Errorf("cloud-init would not see MIME in:\n%s", served)
	}
}

func TestMIMEDepthLimit(t *testing.T) {
	raw := pointerPart
	for depth := range userdata.MaxMIMEDepth {
		raw = document(strings.Repeat("b", depth+1), raw)
	}
	mustParse(t, raw)
	_, err := userdata.Parse([]byte(document("outer", raw)))
	expectFault(t, "one deeper", err, fault.PayloadTooLarge, "limit of 8")
}

// Karpenter wraps user-data that is not MIME in a script part, ahead of its own.
func TestPointerInKarpentersScriptPart(t *testing.T) {
	const header = "Content-Type: text/x-shellscript; charset=\"us-ascii\"\n\n"
	served := mustAssemble(t, document("//", header+onePointer, header+"#!/bin/bash\n"), []byte(payload))
	if got := leaves(t, served); len(got) != 2 || got[0].body != payload || !strings.HasPrefix(got[0].header.Get("Content-Type"), "text/plain") {
		t.Errorf("got:\n%s", served)
	}
}
