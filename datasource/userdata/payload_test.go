package userdata_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

func TestPayloadEncodings(t *testing.T) {
	crlf := strings.ReplaceAll(payload, "\n", "\r\n")
	wrapped := bytes.Join(slices.Collect(slices.Chunk(b64([]byte(payload)), 20)), []byte("\r\n"))
	for name, c := range map[string]struct{ stored, want string }{
		"plain":          {payload, payload},
		"gzip":           {string(fakeaws.Gzip([]byte(payload))), payload},
		"base64 of gzip": {string(b64(fakeaws.Gzip([]byte(payload)))), payload},
		"wrapped base64": {string(wrapped) + "\r\n", payload},
		"BOM and CRLF":   {"\ufeff" + crlf, crlf},
		"blank lines":    {"\n\n#Cloud-Config\n", "\n\n#Cloud-Config\n"},
		"a stub":         {sampleStub.Script(), sampleStub.Script()},
	} {
		pointer := fmt.Sprintf("%s    sha256: %X\n", onePointer, sha256.Sum256([]byte(c.want)))
		if got := mustAssemble(t, pointer, []byte(c.stored)); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
	file := []byte("\ufeff" + payload)
	if got := mustAssemble(t, fmt.Sprintf("%s    sha256: %x\n", onePointer, sha256.Sum256(file)), file); got != payload {
		t.Errorf("with the digest of a file that has a BOM, got %q", got)
	}
}

func TestPayloadThatWouldDoNothingIsCorrupt(t *testing.T) {
	for stored, mention := range map[string]string{
		"": "is empty", " \n": "is empty", string(fakeaws.Gzip(nil)): "is empty",
		"runcmd: [" + canary + "]":           "no header",
		onePointer:                           "no header",
		"\n" + document("b", "\n"+payload):   "no header",
		"#cloud-config\n# caf\xe9 " + canary: "not UTF-8",
	} {
		_, err := assemble(mustParse(t, onePointer), []byte(stored))
		expectFault(t, stored, err, fault.PayloadCorrupt, mention)
	}
	_, err := assemble(mustParse(t, onePointer+"    chunks: 1\n"), []byte(payload))
	expectFault(t, "chunks without a CRC", err, fault.PayloadCorrupt, "gzip")
}

func TestSizeLimitCoversAllParts(t *testing.T) {
	sized := func(size int) []byte { return fakeaws.Gzip(append([]byte("#!"), bytes.Repeat([]byte("#"), size-2)...)) }
	atLimit := sized(userdata.MaxPayloadBytes)
	if got := len(mustAssemble(t, onePointer, atLimit)); got != userdata.MaxPayloadBytes {
		t.Errorf("served %d bytes", got)
	}
	_, err := assemble(mustParse(t, onePointer+"  - from: ssm:/two\n"), []byte("#!"), sized(userdata.MaxPayloadBytes-1))
	expectFault(t, "one byte over", err, fault.PayloadTooLarge, "ssm:/two")
	_, err = userdata.Parse(slices.Concat(atLimit, atLimit))
	expectFault(t, "a bomb as user-data", err, fault.PayloadTooLarge, "16 MiB")
}

// Property: splitting and joining gives the payload back, and no swap, cut or
// flipped bit in the chunks gives a different one.
func TestSplitThenJoin(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		want := []byte("#cloud-config\n")
		for range random.IntN(1 << random.IntN(15)) {
			want = append(want, string(rune(random.IntN(0x500)))...)
		}
		service := []string{fakeaws.SecretsManager, fakeaws.SSM}[random.IntN(2)]
		chunks := fakeaws.Split(service, want, 1+random.IntN(12))
		plan := mustParse(t, string(fakeaws.NewStub(service, "eu-west-1", "id", len(chunks)).UserData()))
		if got, err := assemble(plan, chunks...); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("seed %d: joining gave %d bytes for %d, %v", seed, len(got), len(want), err)
		}

		i, j := random.IntN(len(chunks)), random.IntN(len(chunks))
		switch at := random.IntN(len(chunks[i])); random.IntN(3) {
		case 0:
			chunks[i], chunks[j] = chunks[j], chunks[i]
		case 1:
			chunks[i] = chunks[i][:at]
		case 2:
			chunks[i][at] ^= 1 << random.IntN(8)
		}
		// Damage that misses the data, as in gzip's time stamp, may pass.
		if got, err := assemble(plan, chunks...); err != nil {
			expectFault(t, fmt.Sprint("seed ", seed), err, fault.PayloadCorrupt, "chunks 0 to")
		} else if !bytes.Equal(got, want) {
			t.Fatalf("seed %d: damaged chunks gave another payload", seed)
		}
	}
}

func TestRescueKeepsItsDiagnosisAsText(t *testing.T) {
	const hostile = "'\"]\nruncmd: [x]\n\\n $(x) `x` {{x}} %s \x1b[2J \u2028 é 😀"
	var config map[string][][]string
	if err := yaml.Unmarshal(userdata.Rescue(hostile), &config); err != nil {
		t.Fatal(err)
	}
	if command := config["bootcmd"][0]; len(config) != 1 || len(command) != 5 || command[4] != hostile {
		t.Errorf("got %q", config)
	}
}
