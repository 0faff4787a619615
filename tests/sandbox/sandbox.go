// Package sandbox keeps the tests' traffic on the tests' own hosts. bootseed's
// defaults aim at cloud metadata and resolver addresses, so a test either gives
// it loopback endpoints or runs in a network namespace with no link outwards.
package sandbox

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fakeaws"
)

// Env is all of the environment that a process under test gets.
func Env() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + fakeaws.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + fakeaws.SecretAccessKey, "AWS_SESSION_TOKEN=" + fakeaws.SessionToken,
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// CheckLoopback returns an error unless a daemon with these settings can reach
// nothing but loopback. A host name passes only if loopback resolves it.
func CheckLoopback(c config.Config) error {
	ownDNS := len(c.AWS.DNSServers) > 0
	for _, server := range c.AWS.DNSServers {
		if !server.Addr().IsLoopback() {
			return fmt.Errorf("DNS server %s is not on loopback", server)
		}
	}
	if !isLoopback(c.IMDSEndpoint) {
		return fmt.Errorf("the IMDS endpoint %q is not an explicit loopback address", c.IMDSEndpoint)
	}
	if c.AWS.Proxy != nil && !isLoopback(c.AWS.Proxy.String()) {
		return fmt.Errorf("the proxy %s is not on loopback", c.AWS.Proxy)
	}
	for i, endpoint := range []string{c.AWS.Endpoint, c.AWS.SecretsManagerEndpoint, c.AWS.SSMEndpoint, c.AWS.EC2Endpoint} {
		inherited := i > 0 && endpoint == ""
		if !inherited && !isLoopback(endpoint) && !(ownDNS && strings.Contains(endpoint, ".test:")) {
			return fmt.Errorf("the AWS endpoint %q is not an explicit loopback address", endpoint)
		}
	}
	return nil
}

func isLoopback(endpoint string) bool {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	ip, err := netip.ParseAddr(parsed.Hostname())
	return err == nil && ip.IsLoopback()
}

const insideVariable = "BOOTSEED_SANDBOXED_TEST"

// Inside reports whether this process is one that Run started.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Run runs body in a copy of the test binary that has its own network, mount,
// PID and cgroup namespaces, and its own cgroup. All that body starts or mounts
// ends with it. It needs root.
func Run(t *testing.T, body func(), args ...string) {
	t.Helper()
	if Inside() {
		links, err := net.Interfaces()
		if err != nil || len(links) != 1 || os.Getpid() != 1 {
			t.Fatalf("not in fresh namespaces: PID %d, links %v, %v", os.Getpid(), links, err)
		}
		Command(t, "ip", "link", "set", "lo", "up")
		body()
		return
	}
	if os.Geteuid() != 0 {
		t.Fatal("this test makes namespaces and mounts; run it as root")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command("unshare", append([]string{"--net", "--mount", "--pid", "--cgroup", "--fork", "--kill-child", "--mount-proc",
		self, "-test.v", "-test.timeout=50m", "-test.run", only}, args...)...)
	cmd.Env = append(Env(), insideVariable+"=1", "TMPDIR="+shortTempDir(t))
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "BOOTSEED_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(newCgroup(t).Fd()), Pdeathsig: syscall.SIGKILL}
	output, err := cmd.CombinedOutput()
	report := regexp.MustCompile(`(?m)^\s*(=== |--- |PASS$|FAIL$).*\n`).ReplaceAll(output, nil)
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatalf("in the sandbox: %v\n%s", err, report)
	} else if len(report) > 0 {
		t.Logf("\n%s", report)
	}
}

// shortTempDir is removed from outside, where the sandbox's mounts do not exist.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "bootseed-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// Command runs a program that must succeed, and returns its output.
func Command(t testing.TB, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return string(output)
}

// Await polls until done. Its limit only ends a hang; it measures nothing.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	AwaitWithin(t, 3*time.Minute, what, done)
}

// AwaitWithin is Await for what can be slower, such as an emulated boot.
func AwaitWithin(t testing.TB, patience time.Duration, what string, done func() bool) {
	t.Helper()
	pause := time.Millisecond
	for limit := time.Now().Add(patience); !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
