package sandbox

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"bootseed/internal/tests/cloudinit"
)

// Background starts a program that runs until stop is called or the test ends.
func Background(t testing.TB, cmd *exec.Cmd) (stop func()) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; run these tests with make, and see docs/testing.md for what they need", err)
	}
	stop = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	t.Cleanup(stop)
	return stop
}

// HasExited reports whether a child has ended, without collecting it.
func HasExited(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

// Server runs an HTTP server on a free loopback port, which replaces PORT in args.
func Server(t testing.TB, program string, args ...string) (base string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	listener.Close()
	for i := range args {
		args[i] = strings.Replace(args[i], "PORT", strings.TrimPrefix(address, "127.0.0.1:"), 1)
	}
	cmd := exec.Command(program, args...)
	cmd.Env = append(Env(), "HOME="+t.TempDir())
	Background(t, cmd)
	Await(t, program, func() bool {
		_, _, err := cloudinit.Do(t.Context(), http.MethodGet, "http://"+address+"/")
		return err == nil
	})
	return "http://" + address
}

// Moto starts moto_server.
func Moto(t testing.TB) (base string) {
	t.Helper()
	return Server(t, "moto_server", "--host", "127.0.0.1", "--port", "PORT")
}
