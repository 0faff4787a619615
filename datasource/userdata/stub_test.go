package userdata_test

import (
	"regexp"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

var sampleStub = fakeaws.NewStub(fakeaws.SecretsManager, "eu-west-1", "id", 3)

func TestEveryReleasedStubForm(t *testing.T) {
	noEndpoint := func(s string) string { return regexp.MustCompile(`(?m)^.*ENDPOINT=.*\n`).ReplaceAllString(s, "") }
	unchanged := func(s string) string { return s }
	forms := []struct {
		releases, endpoint string
		edit               func(string) string
	}{
		{"v0.4.9: shebang first", "", func(s string) string { return noEndpoint(strings.TrimPrefix(s, "#cloud-boothook\n")) }},
		{"v0.5.5: no endpoint lines", "", noEndpoint},
		{"v0.6.1: endpoint override", "https://vpce.example/a+b?c=1&d='2'", unchanged},
		{"v0.7.0: space after the marker", "", func(s string) string { return strings.Replace(s, "boothook\n", "boothook \n", 1) }},
		{"v2.4.2: retry settings", "", func(s string) string { return s + "MAX_RETRIES=10\nRETRY_DELAY=10 # s\n" }},
		{"v2.9.0: empty endpoint", "", unchanged},
	}
	wrappers := map[string]func([]byte) []byte{
		"plain": func(b []byte) []byte { return b }, "gzip": fakeaws.Gzip, "base64": b64,
		"base64 of gzip": func(b []byte) []byte { return append(b64(fakeaws.Gzip(b)), '\n') },
		"saved on Windows": func(b []byte) []byte {
			return []byte("\ufeff\r\n" + regexp.MustCompile(`\r?\n`).ReplaceAllString(string(b), "\r\n"))
		},
	}
	for service, lastChunk := range map[string]string{fakeaws.SecretsManager: "aws.cluster.x-k8s.io/a+b-2", fakeaws.SSM: "/cluster.x-k8s.io/a+b/2"} {
		for _, form := range forms {
			for wrapper, wrap := range wrappers {
				stub := fakeaws.NewStub(service, "us-gov-west-1", "a+b", 3)
				stub.Endpoint = form.endpoint
				raw := string(wrap(fakeaws.FrameStub(form.edit(stub.Script()))))
				plan := mustParse(t, raw)
				want := userdata.Ref{Store: userdata.Store(service), Name: lastChunk, Region: stub.Region, Endpoint: form.endpoint}
				if refs := plan.Parts[0].Refs(); len(refs) != 3 || refs[2] != want || !plan.Parts[0].Delete || plan.Source != userdata.SourceCAPA {
					t.Errorf("%s, %s: got %#v", form.releases, wrapper, plan.Parts)
				}
				if got := mustAssemble(t, raw, fakeaws.Split(service, []byte(payload), 3)...); got != payload {
					t.Errorf("%s, %s: served %q", form.releases, wrapper, got)
				}
			}
		}
	}
}

func TestMalformedStubIsNeverPassedThrough(t *testing.T) {
	whole := string(sampleStub.UserData())
	for _, c := range []struct{ old, new, mention string }{
		{`CHUNKS="3"`, `CHUNKS="0"`, "CHUNKS"},
		{`CHUNKS="3"`, `CHUNKS="-1"`, "CHUNKS"},
		{`CHUNKS="3"`, ``, "CHUNKS"},
		{`CHUNKS="3"`, "CHUNKS=\"3\"\nCHUNKS=\"2\"", "twice"},
		{`SECRET_PREFIX="`, `SECRET_PREFIX="$(reboot)`, "SECRET_PREFIX"},
		{"SECRET_PREFIX=\"aws.cluster.x-k8s.io/id\"\nCHUNKS=", "OTHER=", "neither SECRET_PREFIX nor CHUNKS"},
		{`"eu-west-1"`, `"evil.example/"`, "REGION"},
		{`--endpoint-url `, `--endpoint-url file:///etc`, "ENDPOINT"},
		{`aws secretsmanager`, `aws s3`, "neither"},
		{`exit 1`, `aws ssm get`, "both"},
		{`boundary="`, `boundary="x`, "outside every MIME part"},
		{`MIME-Version: 1.0`, `MIME Version 1.0`, "valid MIME headers"},
	} {
		_, err := userdata.Parse([]byte(strings.Replace(whole, c.old, c.new, 1)))
		expectFault(t, c.old+" to "+c.new, err, fault.PointerInvalid, c.mention)
	}
	for cut := strings.Index(whole, "CHUNKS=") + len("CHUNKS="); cut < len(whole)-len("\r\n"); cut++ {
		_, err := userdata.Parse([]byte(whole[:cut]))
		expectFault(t, "cut short", err, fault.PointerInvalid, "")
	}
	zipped := fakeaws.Gzip([]byte(whole))
	_, err := userdata.Parse(zipped[:len(zipped)-2])
	expectFault(t, "damaged gzip", err, fault.PointerInvalid, "gzip")

	for _, count := range []string{"257", "99999999999999999999"} {
		_, err := userdata.Parse([]byte(strings.Replace(whole, `"3"`, `"`+count+`"`, 1)))
		expectFault(t, count, err, fault.PayloadTooLarge, "256 chunks")
	}
}

func TestLookAlikesPassThrough(t *testing.T) {
	deep := "Content-Type: text/cloud-config\n\n#cloud-config\n"
	for i := range 12 {
		deep = document(strings.Repeat("b", i+1), deep)
	}
	for name, raw := range map[string]string{
		"nothing":                 "",
		"own boothook":            "#cloud-boothook\nSECRET_PREFIX=\"mine\"\naws ssm get-parameter\n",
		"script with stub's text": "#!/bin/sh\ncat <<EOF\n" + sampleStub.Script() + "#bootseed\nEOF\n",
		"comment in cloud-config": "#cloud-config\n#bootseed\n",
		"only the include":        "#include\nfile:///etc/secret-userdata.txt\n",
		"Ignition":                `{"ignition":{"version":"3.4.0"}}`,
		"MIME with no closing":    strings.TrimSuffix(document("b", "\n#!/bin/sh\n"), "--b--\n"),
		"deep plain MIME":         deep,
		"damaged gzip":            string(fakeaws.Gzip([]byte(payload))[:30]),
	} {
		if plan, err := userdata.Parse([]byte(raw)); plan != nil || err != nil {
			t.Errorf("%s: got %v, %v", name, plan, err)
		}
	}
}
