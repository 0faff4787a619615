package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
)

// Build compiles bootseed as it is shipped into dir, and returns its path.
func Build(t testing.TB, dir string, flags ...string) string {
	t.Helper()
	binary := filepath.Join(dir, "bootseed")
	args := append([]string{"CGO_ENABLED=0", "go", "build", "-trimpath", "-o", binary}, flags...)
	Command(t, "env", append(args, "bootseed/internal/cmd/bootseed")...)
	return binary
}

// Daemon runs "bootseed serve" as a process, on loopback endpoints only.
type Daemon struct {
	Binary, IMDS, API string
	StateDir          string
	Settings          string   // the settings file's text
	Args              []string // further flags
	Wrapper           []string // a command that runs its arguments, such as strace
	// Listen is the address to serve on. Empty passes a socket as systemd does,
	// so that requests queue while the process is down.
	Listen string

	URL string       // set by Start
	Log bytes.Buffer // to be read only while the process is down

	socket  *os.File
	process *exec.Cmd
}

// Start starts the process. The test's end kills it.
func (d *Daemon) Start(t testing.TB) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(d.Settings), 0o600); err != nil {
		t.Fatal(err)
	}
	settings, _ := config.Load(path) // it may be wrong on purpose
	settings.IMDSEndpoint, settings.AWS.Endpoint = d.IMDS, d.API
	if err := CheckLoopback(settings); err != nil {
		t.Fatal(err)
	}
	if d.StateDir == "" {
		d.StateDir = t.TempDir()
	}
	// The endpoints come last, so that nothing in Args can override them.
	command := slices.Concat(d.Wrapper, []string{d.Binary, "serve"}, d.Args,
		[]string{"--config", path, "--state-dir", d.StateDir, "--imds-endpoint", d.IMDS, "--aws-endpoint", d.API})
	if d.Listen != "" {
		d.URL, d.process = "http://"+d.Listen, exec.Command(command[0], append(command[1:], "--listen", d.Listen)...)
	} else {
		d.process = exec.Command("sh", append([]string{"-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@"`}, command...)...)
		d.process.ExtraFiles = []*os.File{d.heldSocket(t)}
	}
	d.process.Env, d.process.Stdout, d.process.Stderr = Env(), &d.Log, &d.Log
	if err := d.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Stop(syscall.SIGKILL) })
}

func (d *Daemon) heldSocket(t testing.TB) *os.File {
	if d.socket == nil {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		if d.socket, err = listener.File(); err != nil {
			t.Fatal(err)
		}
		d.URL = "http://" + listener.Addr().String()
		t.Cleanup(func() { d.socket.Close() })
	}
	return d.socket
}

// PID is the running process's ID.
func (d *Daemon) PID() int { return d.process.Process.Pid }

// Stop signals the process, if it is running, and returns how it ended.
func (d *Daemon) Stop(signal syscall.Signal) *os.ProcessState {
	if d.process.ProcessState == nil {
		_ = d.process.Process.Signal(signal)
		_ = d.process.Wait()
	}
	return d.process.ProcessState
}

// Exited reports whether the process has ended by itself.
func (d *Daemon) Exited() bool { return HasExited(d.PID()) }

// PeakMemory is the most that the process has had resident, in bytes.
func (d *Daemon) PeakMemory() int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	kib, _ := strconv.Atoi(strings.Fields(rest)[0])
	return kib << 10
}

// AwaitStatus polls /status until done accepts it.
func (d *Daemon) AwaitStatus(t testing.TB, what string, done func(status.Status) bool) (s status.Status) {
	t.Helper()
	Await(t, what, func() bool {
		_, body, _ := cloudinit.Do(context.Background(), http.MethodGet, d.URL+"/status")
		s = status.Status{}
		return json.Unmarshal(body, &s) == nil && done(s)
	})
	return s
}
