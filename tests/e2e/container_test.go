//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"bootseed/internal/tests/sandbox"
)

// container boots a disk with systemd-nspawn.
type container struct {
	nspawn  *exec.Cmd
	initPID int
	started time.Time
}

func (c *container) start(n *node, console *os.File) {
	sandbox.Command(n, "sh", "-ec", `ip link delete port0 2>/dev/null || true
		ip link add port0 type veth peer name eth0 address "$1"; ip link set port0 master "$2" up`, "-", n.cloud.Instance().MAC, bridge)
	c.nspawn = exec.Command("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--resolv-conf=off", "--timezone=off",
		"--link-journal=no", "--console=read-only", "--kill-signal=SIGRTMIN+4", "--network-interface=eth0", "--directory", n.root,
		"sh", "-ec", `mount -o remount,rw /sys; mkdir -p /sys/hypervisor; echo "$1" >/sys/hypervisor/uuid
			mount -o remount,ro /sys; exec /lib/systemd/systemd`, "-", n.uuid())
	c.nspawn.Env = append(sandbox.Env(), "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1")
	c.nspawn.Stdout, c.nspawn.Stderr = console, console
	c.initPID, c.started = 0, time.Now()
	if err := c.nspawn.Start(); err != nil {
		n.Fatal(err)
	}
	sandbox.Await(n, "cloud-init to finish", func() bool {
		if sandbox.HasExited(c.nspawn.Process.Pid) {
			n.Fatal("the container has ended")
		}
		if c.initPID == 0 {
			pid, _ := exec.Command("pgrep", "--parent", strconv.Itoa(c.nspawn.Process.Pid), "--exact", "systemd").Output()
			c.initPID, _ = strconv.Atoi(strings.TrimSpace(string(pid)))
		}
		_, err := os.Lstat(fmt.Sprintf("/proc/%d/root/run/cloud-init/result.json", c.initPID))
		return err == nil
	})
}

func (c *container) stop(n *node) {
	if c.nspawn != nil {
		_ = c.nspawn.Process.Signal(syscall.SIGTERM)
		n.awaitExit(c.nspawn)
		c.nspawn = nil
	}
}

func (c *container) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--target", strconv.Itoa(c.initPID), "--all", "--root", "--wd"}, args...)...)
}

func (c *container) readFile(n *node, path string) string {
	content, _ := os.ReadFile(filepath.Join(n.root, path))
	return string(content)
}
