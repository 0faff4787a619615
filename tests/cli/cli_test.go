// Package cli tests the built program from outside.
package cli

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const payload = "#cloud-config\nruncmd: [echo from the store]\n"

// program is the built binary, within one test.
type program struct {
	*testing.T
	binary string
}

func TestProgram(t *testing.T) {
	binary := sandbox.Build(t, t.TempDir())
	for name, test := range map[string]func(program){
		"usage": testUsage, "demo": testDemo, "demo stays": testDemoStays, "status": testStatus,
		"broken settings": testBrokenSettings, "gzip bomb": testGzipBomb, "port in use": testPortInUse,
		"put": testPut, "put during a boot": testPutDuringABoot, "put fails": testPutFails, "put loses an answer": testPutLosesAnAnswer,
		"put input": testPutInput, "put policy": testPutPolicy, "put profile": testPutProfile, "put interrupted": testPutInterrupted,
		"put on a terminal": testPutOnATerminal, "check": testCheck,
		"doctor": testDoctor, "clean": testClean, "idle exit": testIdleExit, "no idle exit": testNoIdleExit,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(program{t, binary})
		})
	}
}

// expect runs the program and checks its exit code and output. A serve gets
// loopback endpoints ahead of its flags, in case it does not stop as it should.
func (p program) expect(args []string, code int, wanted ...string) string {
	p.Helper()
	if len(args) > 0 && args[0] == "serve" {
		_, d := p.daemon()
		args = slices.Concat([]string{"serve", "--config", os.DevNull, "--imds-endpoint", d.IMDS, "--aws-endpoint", d.API, "--state-dir", p.TempDir()}, args[1:])
	}
	if len(args) > 0 && args[0] == "put" && !slices.Contains(args, "--help") {
		p.Fatal("use uploader, which keeps put on loopback")
	}
	if len(args) > 0 && args[0] == "doctor" && !slices.Contains(args, "--root") {
		p.Fatal("without --root, doctor could call this machine's IMDS")
	}
	cmd := exec.Command(p.binary, args...)
	cmd.Env = sandbox.Env()
	output, _ := cmd.CombinedOutput()
	for _, want := range wanted {
		if cmd.ProcessState.ExitCode() != code || !bytes.Contains(output, []byte(want)) {
			p.Errorf("bootseed %s: want exit %d and %q, got exit %d:\n%s", strings.Join(args, " "), code, want, cmd.ProcessState.ExitCode(), output)
		}
	}
	return string(output)
}

func (p program) daemon() (*fakeaws.Cloud, *sandbox.Daemon) {
	cloud := fakeaws.New()
	endpoints, err := cloud.Listen()
	if err != nil {
		p.Fatal(err)
	}
	p.Cleanup(endpoints.Close)
	return cloud, &sandbox.Daemon{Binary: p.binary, IMDS: endpoints.IMDS, API: endpoints.API}
}

func (p program) file(content string) string {
	path := filepath.Join(p.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		p.Fatal(err)
	}
	return path
}

func statusOf(url string, flags ...string) []string {
	return append([]string{"status", "--config", os.DevNull, "--listen", strings.TrimPrefix(url, "http://")}, flags...)
}

func testUsage(p program) {
	words := strings.Fields
	p.expect(nil, 2, "Usage: bootseed COMMAND")
	p.expect(words("--help"), 0, "serve", "status", "demo", "version")
	p.expect(words("help status"), 0, "Exit code", "--json")
	p.expect(words("serve --help"), 0, "--listen ADDR", "--imds-endpoint URL", "--aws-endpoint URL", "--state-dir DIR", "--deadline DURATION", "--config FILE")
	p.expect(words("version"), 0, "bootseed dev (go")
	p.expect(words("sevre"), 2, `unknown command "sevre"`)
	p.expect(words("serve --deadline 1h"), 2, "at most 10m", "bootseed serve --help")
	p.expect(words("serve --state"), 2, "not defined")
	p.expect(words("version extra"), 2, `unexpected argument "extra"`)
	p.expect(words("demo --store s3"), 2, "secretsmanager or ssm")
}

func testCheck(p program) {
	warned := p.file("#cloud-config\nhostname: '{{ v1.region }}'\n")
	p.expect([]string{"check", warned}, 0, warned+": a payload", warned+":2: warning:")
	p.expect([]string{"check", warned, "--strict"}, 1, "warning:")
	p.expect([]string{"check", p.file("#bootseed\nprats: []\n")}, 1, ":2: error:", "unknown key prats")
	p.expect([]string{"check", "--as", "config", p.file("dedline: 1m\n")}, 1, "unknown key dedline")
	p.expect([]string{"check"}, 2, "name a FILE")
	p.expect([]string{"check", "/no/such/file"}, 1, "/no/such/file")
}

func testDemo(p program) {
	p.expect([]string{"demo"}, 0, "SECRET_PREFIX=", "kubeadm join", "holds 0 secrets", "ready:")
	p.expect([]string{"demo", p.file("\ufeff" + payload), "--store", "ssm"}, 0, "/cluster.x-k8s.io/", "echo from the store")
	p.expect([]string{"demo", p.file("runcmd: []\n")}, 1, "payload-corrupt", "no header", "holds 3 secrets")
	p.expect([]string{"demo", "/no/such/file"}, 1, "/no/such/file", "no file for a sample")
}

func testDemoStays(p program) {
	scratch := p.TempDir()
	cmd := exec.Command(p.binary, "demo", "--stay", p.file(payload))
	cmd.Env = append(sandbox.Env(), "TMPDIR="+scratch)
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		p.Fatal(err)
	}
	defer cmd.Process.Kill()
	var base string
	for lines := bufio.NewScanner(stdout); base == "" && lines.Scan(); {
		if match := regexp.MustCompile(`curl .* (http://127\.0\.0\.1:\d+)/latest/meta-data/$`).FindStringSubmatch(lines.Text()); match != nil {
			base = match[1]
		}
	}
	if base == "" {
		p.Fatal("the demo printed no curl command")
	}
	if result, err := (cloudinit.Crawler{Base: base}).Crawl(p.Context()); err != nil || string(result.UserData) != payload {
		p.Errorf("got %q, %v", result.UserData, err)
	}
	_ = cmd.Process.Signal(os.Interrupt)
	err := cmd.Wait()
	if left, _ := os.ReadDir(scratch); err != nil || len(left) > 0 {
		p.Errorf("after Ctrl-C: %v, and %v left behind", err, left)
	}
}

func testStatus(p program) {
	cloud, d := p.daemon()
	cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 3)
	cloud.SetPolicy(func(fakeaws.Call) bool { return false })
	d.Start(p)
	waiting := d.AwaitStatus(p, "an error", func(s status.Status) bool { return s.Error != nil })
	p.expect(statusOf(d.URL), 3, "waiting: access-denied: role "+cloud.Instance().Role, waiting.Error.Hint)

	cloud.SetPolicy(fakeaws.NodeRole)
	d.AwaitStatus(p, "ready", func(s status.Status) bool { return s.State == status.Ready })
	p.expect(statusOf(d.URL), 0, "ready:", cloud.Instance().ID, "access-denied")
	var fields map[string]any
	output := p.expect(statusOf(d.URL, "--json"), 0, `"state": "ready"`, `"source": "capa"`, `"pending_deletes": 3`, `"warnings": []`, `"instance_id"`, `"phase_seconds"`)
	if err := json.Unmarshal([]byte(output), &fields); err != nil || fields["error"] != nil {
		p.Errorf("%v in %s", err, output)
	}
	if ended := d.Stop(syscall.SIGTERM); !ended.Success() {
		p.Errorf("after SIGTERM: %v", ended)
	}

	for _, other := range []http.HandlerFunc{fakeaws.Drop, fakeaws.Respond(http.StatusOK, "{}")} {
		server := httptest.NewServer(other)
		p.expect(statusOf(server.URL), 4, "no status from the daemon", "systemctl status")
		server.Close()
	}
}

func testBrokenSettings(p program) {
	_, d := p.daemon()
	d.Settings = "deadline: [\n"
	d.Start(p)
	result, err := cloudinit.Crawler{Base: d.URL}.Crawl(p.Context())
	if err != nil || !strings.HasSuffix(result.InstanceID(), "-rescue") {
		p.Errorf("got %s, %v", result.InstanceID(), err)
	}
	p.expect(statusOf(d.URL), 1, "failed: config-invalid", "config.yaml: line 1", "rescue:")
}

func testPortInUse(p program) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		p.Fatal(err)
	}
	defer taken.Close()
	p.expect([]string{"serve", "--listen", taken.Addr().String()}, 1, "address already in use", "--listen")
}

func testGzipBomb(p program) {
	// A gzip file may hold many streams; this one unpacks to 16 GiB.
	bomb := bytes.Repeat(fakeaws.Gzip(make([]byte, 16<<20)), 1024)
	inChunks := func(service string, stored []byte, chunks int) func(*fakeaws.Cloud) {
		return func(cloud *fakeaws.Cloud) {
			stub := fakeaws.NewStub(service, "eu-west-1", "bomb", chunks)
			for i := range chunks {
				cloud.Put(service, stub.ChunkName(i), stored[i*len(stored)/chunks:(i+1)*len(stored)/chunks])
			}
			cloud.SetUserData(stub.UserData())
		}
	}
	for name, arrange := range map[string]func(*fakeaws.Cloud){
		"1 GiB in 16 secrets":                inChunks(fakeaws.SecretsManager, bomb[:len(bomb)/16], 16),
		"16 GiB in 256 secrets":              inChunks(fakeaws.SecretsManager, bomb, 256),
		"1 GiB in 256 parameters":            inChunks(fakeaws.SSM, base64.StdEncoding.AppendEncode(nil, bomb[:len(bomb)/16]), 256),
		"14 GiB as user-data, gzipped twice": func(cloud *fakeaws.Cloud) { cloud.SetUserData(fakeaws.Gzip(bomb[:len(bomb)*7/8])) },
	} {
		cloud, d := p.daemon()
		arrange(cloud)
		d.Start(p)
		s := d.AwaitStatus(p, "the refusal", func(s status.Status) bool { return s.State != status.Waiting })
		peak := d.PeakMemory()
		p.Logf("%s: %d MiB resident at peak, refused after %.2f s", name, peak>>20, s.PhaseSeconds[status.PhaseTotal])
		if s.Error == nil || s.Error.Code != fault.PayloadTooLarge || peak >= 100<<20 {
			p.Errorf("%s: got %s", name, s.Summary())
		}
	}
}
