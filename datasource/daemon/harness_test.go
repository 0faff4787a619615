package daemon_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/daemon"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/report"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const (
	canary  = "CANARY-5b1e77"
	payload = "## template: jinja\n#cloud-config\nruncmd: [kubeadm join --token " + canary + "] # naïve\n"
)

// machine runs the production wiring against the fakes. Whatever a test does,
// its end checks that no report holds the payload or the role's credentials.
type machine struct {
	testing.TB
	cloud    *fakeaws.Cloud
	settings config.Config
	fault    *fault.Fault
	root     string

	base string
	stop func()
}

func newMachine(t testing.TB) *machine {
	m := &machine{TB: t, cloud: fakeaws.New(), settings: config.Default(), root: t.TempDir(), stop: func() {}}
	endpoints, err := m.cloud.Listen()
	if err != nil {
		t.Fatal(err)
	}
	m.settings.IMDSEndpoint, m.settings.AWS.Endpoint = endpoints.IMDS, endpoints.API
	m.settings.StateDir, m.settings.Textfile = m.path("state"), m.path("bootseed.prom")
	m.settings.IdleExit = 0
	m.write("sys/class/dmi/id/product_uuid", "ec2-first")
	t.Cleanup(func() {
		m.stop()
		endpoints.Close()
		for _, name := range []string{"log", "console", "status-line", "bootseed.prom"} {
			m.expectNoSecret(name, m.read(name))
		}
	})
	return m
}

func parallel(t *testing.T) *machine {
	t.Parallel()
	return newMachine(t)
}

// boot starts the daemon under a new boot ID.
func (m *machine) boot() {
	m.stop()
	m.write("proc/sys/kernel/random/boot_id", time.Now().String())
	m.restart()
}

// restart starts the daemon again within the same boot.
func (m *machine) restart() {
	m.Helper()
	m.stop()
	if err := sandbox.CheckLoopback(m.settings); err != nil {
		m.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		m.Fatal(err)
	}
	log, err := os.OpenFile(m.path("log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		m.Fatal(err)
	}
	options := daemon.Options{
		Config: m.settings, ConfigFault: m.fault, Version: "test", Host: host.Host{Root: os.DirFS(m.root)},
		Log: report.NewLogger(log, false), Announce: report.Announcer(report.NewLogger(log, false), m.path("console")), StatusLine: func(line string) { m.write("status-line", line) },
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- daemon.Run(ctx, listener, options) }()
	m.base = "http://" + listener.Addr().String()
	m.stop = sync.OnceFunc(func() {
		for _, route := range []string{"/status", "/metrics"} {
			_, body := m.get(route)
			m.expectNoSecret(route, body)
		}
		cancel()
		if err := <-stopped; err != nil {
			m.Error(err)
		}
		log.Close()
	})
}

func (m *machine) expectNoSecret(where, text string) {
	for _, secret := range []string{canary, base64.StdEncoding.EncodeToString([]byte(payload))[:40], fakeaws.SecretAccessKey} {
		if strings.Contains(text, secret) {
			m.Errorf("%s leaks a secret:\n%s", where, text)
		}
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.root, name) }

func (m *machine) write(name, content string) {
	if err := os.MkdirAll(filepath.Dir(m.path(name)), 0o755); err != nil {
		m.Error(err)
	} else if err := os.WriteFile(m.path(name), []byte(content), 0o644); err != nil {
		m.Error(err)
	}
}

func (m *machine) read(name string) string {
	content, _ := os.ReadFile(m.path(name))
	return string(content)
}

func (m *machine) stateFile(name string) string {
	return "state/instances/" + m.cloud.Instance().ID + "/" + name
}

// finishCloudInit leaves what cloud-init leaves after a whole first boot.
func (m *machine) finishCloudInit(userData string) {
	m.write("var/lib/cloud/instances/"+m.cloud.Instance().ID+"/sem/config_scripts_user", "")
	m.write("var/lib/cloud/instances/"+m.cloud.Instance().ID+"/user-data.txt", userData)
}

func (m *machine) do(method, route string, headers ...string) (int, string) {
	m.Helper()
	code, body, err := cloudinit.Do(context.Background(), method, m.base+route, headers...)
	if err != nil {
		m.Fatalf("%s %s: %v", method, route, err)
	}
	return code, string(body)
}

func (m *machine) get(route string, headers ...string) (int, string) {
	m.Helper()
	return m.do(http.MethodGet, route, headers...)
}

func (m *machine) token() string {
	m.Helper()
	token, err := cloudinit.Token(m.Context(), m.base)
	if err != nil {
		m.Fatal(err)
	}
	return token
}

func (m *machine) crawl() cloudinit.Result {
	m.Helper()
	result, err := cloudinit.Crawler{Base: m.base}.Crawl(m.Context())
	if err != nil {
		m.Fatalf("%v\n%s", err, m.read("log"))
	}
	return result
}

// expectServed crawls, and wants this user-data under the real instance ID.
func (m *machine) expectServed(userData string) {
	m.Helper()
	result := m.crawl()
	m.expect("user-data", string(result.UserData), userData)
	m.expect("instance ID", result.InstanceID(), m.cloud.Instance().ID)
}

func (m *machine) expectRefused(code fault.Code) {
	m.Helper()
	httpCode, body := m.do(http.MethodPut, "/latest/api/token", cloudinit.LifetimeHeader, "60")
	m.expect("answer to a token request", httpCode, http.StatusForbidden)
	m.expectIn("the refusal", body, string(code))
}

func (m *machine) status() (s status.Status) {
	m.Helper()
	_, body := m.get("/status")
	if err := json.Unmarshal([]byte(body), &s); err != nil {
		m.Fatalf("%v: %s", err, body)
	}
	return s
}

func (m *machine) await(what string, done func(status.Status) bool) (s status.Status) {
	m.Helper()
	sandbox.Await(m, what, func() bool { s = m.status(); return done(s) })
	return s
}

func (m *machine) awaitSecretsGone() {
	m.Helper()
	m.await("the deletions", func(s status.Status) bool { return s.UndeletedSecrets == 0 && len(m.cloud.SecretNames()) == 0 })
}

// bootstrap takes the machine through a normal first boot.
func (m *machine) bootstrap() {
	m.Helper()
	m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 3)
	m.boot()
	m.expectServed(payload)
	m.awaitSecretsGone()
	m.cloud.TakeAPICalls()
}

// fail answers the calls that match with handler.
func (m *machine) fail(match func(fakeaws.Call) bool, handler http.HandlerFunc) {
	m.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
		if match(call) {
			return handler
		}
		return nil
	})
}

func isIMDS(call fakeaws.Call) bool { return call.Service == fakeaws.IMDS }

func named(name string) func(fakeaws.Call) bool {
	return func(call fakeaws.Call) bool { return call.Name == name }
}

func (m *machine) expect(what string, got, want any) {
	m.Helper()
	if got != want {
		m.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func (m *machine) expectIn(what, text string, wanted ...string) {
	m.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			m.Errorf("%s lacks %q:\n%s", what, want, text)
		}
	}
}

func (m *machine) expectWarning(wanted ...string) {
	m.Helper()
	m.expectIn("the warnings", strings.Join(m.status().Warnings, "\n"), wanted...)
}

func (m *machine) expectNoAPICalls() {
	m.Helper()
	if calls := m.cloud.TakeAPICalls(); len(calls) > 0 {
		m.Errorf("want no AWS API call, have %v", calls)
	}
}
