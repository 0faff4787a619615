//go:build bench

package bench

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/measure"
	"bootseed/internal/tests/sandbox"
)

// incompressible returns a cloud-config that gzip shrinks to about size bytes.
func incompressible(size int) []byte {
	noise := sandbox.Noise(size)
	return fmt.Appendf(nil, "#cloud-config\n# %s\n", base64.StdEncoding.EncodeToString(noise))
}

// cost is that of a first boot: from the daemon's first request to IMDS until
// it is ready, and its peak memory through cloud-init's crawl and the deletions.
type cost struct{ milliseconds, mebibytes measure.Sample }

func (c *cost) add(t *testing.T, binary string, latency time.Duration, payload []byte, launch func(*fakeaws.Cloud)) {
	cloud := fakeaws.New()
	launch(cloud)
	cloud.Intercept(measure.APILatency(latency))
	imds := httptest.NewServer(http.HandlerFunc(cloud.ServeIMDS))
	defer imds.Close()
	api, pem := sandbox.TLSServer(t, cloud.ServeAPI, time.Now().Add(-time.Hour), "api.test")
	defer api.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(bundle, pem, 0o600); err != nil {
		t.Fatal(err)
	}
	d := &sandbox.Daemon{Binary: binary, IMDS: imds.URL, API: strings.Replace(api.URL, "127.0.0.1", "api.test", 1),
		Settings: fmt.Sprintf("ca_bundle: %s\ndns_servers: ['%s']\n", bundle, sandbox.DNS(t, true))}
	d.Start(t)
	defer d.Stop(syscall.SIGKILL)
	if result, err := (cloudinit.Crawler{Base: d.URL}).Crawl(t.Context()); err != nil || !bytes.Equal(result.UserData, payload) {
		t.Fatalf("got %.200q, %v", result.UserData, err)
	}
	s := d.AwaitStatus(t, "the deletions", func(s status.Status) bool { return s.PendingDeletes == 0 })
	c.milliseconds, c.mebibytes = append(c.milliseconds, 1000*s.PhaseSeconds[status.PhaseTotal]), append(c.mebibytes, float64(d.PeakMemory())/(1<<20))
}

func TestChunks(t *testing.T) {
	binary, chunks := sandbox.Build(t, t.TempDir(), "-ldflags", "-s -w"), []int{1, 16}
	var costs [2]cost
	measure.Interleave(2, func(i int) {
		payload := incompressible(6800 * chunks[i])
		costs[i].add(t, binary, 100*time.Millisecond, payload, func(cloud *fakeaws.Cloud) {
			if stub := cloud.LaunchWithCAPA(fakeaws.SecretsManager, payload, 1); stub.Chunks != chunks[i] {
				t.Fatalf("%d chunks, want %d", stub.Chunks, chunks[i])
			}
		})
	})
	for i, c := range costs {
		t.Logf("%2d chunks: ms %v; MiB %v", chunks[i], c.milliseconds, c.mebibytes)
	}
	measure.Report(t, "16 chunks against 1, at 100 ms", costs[1].milliseconds.Median()/costs[0].milliseconds.Median(), "<=", 1.5)
	measure.Report(t, "highest peak memory at 16 chunks, MiB", costs[1].mebibytes.Quantile(1), "<=", 25)
	info, _ := os.Stat(binary)
	measure.Report(t, "stripped binary, MB", float64(info.Size())/1e6, "<=", 16)
}

func TestPayloadSize(t *testing.T) {
	binary, sizes := sandbox.Build(t, t.TempDir(), "-ldflags", "-s -w"), []int{100_000, 1_000_000, 10_000_000}
	var payloads [3][]byte
	var values [3][]secret.Bytes
	for i, size := range sizes {
		payloads[i] = incompressible(size)
		values[i] = userdata.Split(userdata.SecretsManager, userdata.Compress(payloads[i]))
	}
	var costs [3]cost
	measure.Interleave(3, func(i int) {
		costs[i].add(t, binary, 20*time.Millisecond, payloads[i], func(cloud *fakeaws.Cloud) {
			part := userdata.Part{Ref: userdata.Ref{Store: userdata.SecretsManager, Name: "a", Region: "eu-west-1"}, Chunks: len(values[i]), SHA256: userdata.Digest(payloads[i])}
			for j, ref := range part.Refs() {
				cloud.Put(fakeaws.SecretsManager, ref.Name, values[i][j].Reveal())
			}
			cloud.SetPolicy(fakeaws.Call.IsRead)
			cloud.SetUserData([]byte(userdata.FormatPointer(part, nil)))
		})
	})
	for i, c := range costs {
		t.Logf("%8d bytes compressed: ms %v; MiB %v", sizes[i], c.milliseconds, c.mebibytes)
		if i > 0 {
			measure.Report(t, "  time against a tenth of it", c.milliseconds.Median()/costs[i-1].milliseconds.Median(), "<=", 10)
			measure.Report(t, "  memory against a tenth of it", c.mebibytes.Median()/costs[i-1].mebibytes.Median(), "<=", 10)
		}
	}
}
