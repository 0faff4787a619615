package userdata_test

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

var (
	safeName   = regexp.MustCompile(`^[!-~]+$`)
	safeRegion = regexp.MustCompile(`^[a-z0-9-]*$`)
	zipped     = fakeaws.Gzip([]byte(payload))
)

// checkParse asserts what holds for any input, and returns what would be
// served for it with every payload set to ours.
func checkParse(t *testing.T, raw []byte) (served []byte, passedThrough bool) {
	original := bytes.Clone(raw)
	plan, err := userdata.Parse(raw)
	if !bytes.Equal(raw, original) {
		t.Fatal("Parse changed its input")
	}
	if err != nil {
		if code := fault.From(err).Code; code != fault.PointerInvalid && code != fault.PayloadTooLarge || strings.ContainsAny(err.Error(), "\n\r\x1b") {
			t.Fatalf("unfit error %q", err)
		}
		return nil, false
	} else if plan == nil {
		return nil, true
	}
	var values [][]byte
	for i, part := range plan.Parts {
		if !safeName.MatchString(part.Name) || !safeRegion.MatchString(part.Region) || part.Store != userdata.SSM && part.Store != userdata.SecretsManager {
			t.Fatalf("unfit part %#v", part)
		}
		plan.Parts[i].SHA256 = ""
		values = append(append(values, zipped), make([][]byte, len(part.Refs())-1)...)
	}
	if len(plan.Parts) > userdata.MaxParts || len(values) > userdata.MaxChunks+userdata.MaxParts {
		t.Fatalf("%d parts and %d secrets", len(plan.Parts), len(values))
	}
	if served, err = assemble(plan, values...); err != nil {
		t.Fatal(err)
	}
	if string(served) != payload && bytes.Count(served, b64([]byte(payload))[:76]) < len(plan.Parts) {
		t.Fatalf("a payload is missing from:\n%s", served)
	}
	return served, false
}

// FuzzStub varies the boothook inside CAPA's framing, which must never reach cloud-init.
func FuzzStub(f *testing.F) {
	f.Add(sampleStub.Script())
	f.Add(fakeaws.Stub{Service: fakeaws.SSM, Region: "cn-north-1", Prefix: "/a+b", Endpoint: "https://a.test/?b&c", Chunks: 256}.Script())
	f.Fuzz(func(t *testing.T, script string) {
		served, passedThrough := checkParse(t, fakeaws.FrameStub(script))
		if passedThrough {
			t.Fatal("CAPA's stub was passed through")
		} else if bytes.Contains(served, []byte("\nSECRET_PREFIX=")) {
			t.Fatalf("the stub is still in:\n%s", served)
		}
	})
}

// FuzzMIME varies whole documents. What is served must have nothing left to resolve.
func FuzzMIME(f *testing.F) {
	f.Add(sampleStub.UserData())
	f.Add(b64(fakeaws.Gzip(sampleStub.UserData())))
	f.Add([]byte(document("b", "\n"+script, document("c", pointerPart, includePart), "Content-Disposition: attachment; filename=x\n\n"+fullPointer)))
	f.Add([]byte(document("b", "Content-Transfer-Encoding: base64\n\n"+string(b64(sampleStub.UserData())), "\n"+script)))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if served, _ := checkParse(t, raw); served != nil {
			if plan, err := userdata.Parse(served); plan != nil || err != nil {
				t.Fatalf("got %v, %v from what is served:\n%s", plan, err, served)
			}
		}
	})
}

func FuzzPointer(f *testing.F) {
	f.Add([]byte(fullPointer))
	f.Add([]byte("parts: [&a {from: 'ssm:/a', chunks: 3}, *a]\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, passedThrough := checkParse(t, slices.Concat([]byte("#bootseed\n"), body)); passedThrough {
			t.Fatal("a pointer was passed through")
		}
	})
}
