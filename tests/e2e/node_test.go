//go:build e2e

// Package e2e boots real systemd and unpatched cloud-init, with the built
// package, in containers. Run it with "make e2e".
package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

type guest struct{ suite, cloudInit string }

var (
	bookworm = guest{"bookworm", "22.4.2"}
	trixie   = guest{"trixie", "25.1.4"}
	guests   = []guest{bookworm, trixie}
)

func (g guest) treeVariable() string { return "BOOTSEED_GUEST_" + g.suite }

// TestMain builds the guests first: the sandboxes have no network to do it with.
func TestMain(m *testing.M) {
	if os.Getenv("BOOTSEED_DEB") == "" {
		fmt.Fprintln(os.Stderr, `BOOTSEED_DEB is not set; run these tests with "make e2e"`)
		os.Exit(2)
	}
	for _, g := range guests {
		if sandbox.Inside() {
			break
		}
		build := exec.Command("./build-guest.sh", g.suite)
		build.Stderr = os.Stderr
		tree, err := build.Output()
		if err != nil {
			fmt.Fprintf(os.Stderr, "cannot build the %s guest (it needs root and mmdebstrap): %v\n", g.suite, err)
			os.Exit(1)
		}
		os.Setenv(g.treeVariable(), strings.TrimSpace(string(tree)))
	}
	os.Exit(m.Run())
}

// node is one disk, the instance that it is attached to, and its VPC.
type node struct {
	*testing.T
	guest guest
	cloud *fakeaws.Cloud
	root  string

	consoleFile string
	nspawn      *exec.Cmd
	initPID     int
}

// onEach runs a scenario on each guest, in a sandbox, with the package installed.
func onEach(t *testing.T, on []guest, scenario func(*node)) {
	onEachBare(t, on, func(n *node) {
		n.install()
		scenario(n)
	})
}

// onEachBare is onEach without the package.
func onEachBare(t *testing.T, on []guest, scenario func(*node)) {
	t.Parallel()
	for _, g := range on {
		t.Run(g.cloudInit, func(t *testing.T) {
			t.Parallel()
			sandbox.Run(t, func() { scenario(newNode(t, g)) })
		})
	}
}

func newNode(t *testing.T, g guest) *node {
	// A writable sysfs would start the guest's udev on this machine's devices.
	sandbox.Command(t, "sh", "-ec", `mount -t tmpfs tmpfs /run
		umount --recursive --lazy /sys; mount -t sysfs -o ro sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup`)
	dir, err := os.MkdirTemp("", "node") // the sandbox removes it
	if err != nil {
		t.Fatal(err)
	}
	n := &node{T: t, guest: g, cloud: fakeaws.New(), root: filepath.Join(dir, "root"), consoleFile: filepath.Join(dir, "console")}
	sandbox.Command(t, "sh", "-ec", `cd "$1"; mkdir upper work root
		mount -t overlay -o "lowerdir=$2,upperdir=upper,workdir=work" overlay root`, "-", dir, os.Getenv(g.treeVariable()))

	n.write("usr/local/share/ca-certificates/fake-aws.crt", string(startVPC(t, n.cloud)))
	// What any image build does; then what a container lacks: disks, udev, a permanent MAC.
	n.chroot(`cat /usr/local/share/ca-certificates/fake-aws.crt >>/etc/ssl/certs/ca-certificates.crt
		rm -f /etc/ssh/ssh_host_*; : >/etc/machine-id; echo localhost >/etc/hostname; echo 127.0.0.1 localhost >/etc/hosts
		ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf; systemctl enable systemd-networkd`)
	n.write("etc/cloud/cloud.cfg.d/50_container.cfg",
		"growpart: {mode: 'off'}\nresize_rootfs: false\nlocale: false\nupdates: {network: {when: [boot-new-instance]}}\n")
	n.write("etc/systemd/network/05-eth0.network", "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n")
	if version := n.chroot(`dpkg-query -W -f '${Version}' cloud-init; dpkg --verify cloud-init`); !strings.HasPrefix(version, g.cloudInit+"-") || strings.Contains(version, "\n") {
		t.Fatalf("want unpatched cloud-init %s, have %s", g.cloudInit, version)
	}
	t.Cleanup(func() {
		if t.Failed() && n.nspawn != nil {
			report, _ := n.try("journalctl -b -u bootseed --no-pager; cloud-init status --long; systemctl --failed; grep -E 'WARN|ERROR' /var/log/cloud-init.log | tail")
			t.Logf("%s\nthe console ends:\n%s", report, lastLines(n.console(), 30))
		}
		n.powerOff()
	})
	return n
}

func (n *node) write(path, content string) {
	n.Helper()
	path = filepath.Join(n.root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		n.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		n.Fatal(err)
	}
}

// read returns a file on the disk, or "" if it is not there.
func (n *node) read(path string) string {
	content, _ := os.ReadFile(filepath.Join(n.root, path))
	return string(content)
}

const guestPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

// chroot runs a script on the disk, as an image build would.
func (n *node) chroot(script string) string {
	n.Helper()
	return sandbox.Command(n, "chroot", n.root, "env", "-i", guestPath, "sh", "-ec", script)
}

func (n *node) copyPackage() {
	sandbox.Command(n, "cp", os.Getenv("BOOTSEED_DEB"), filepath.Join(n.root, "root/bootseed.deb"))
}

func (n *node) install() {
	n.copyPackage()
	n.chroot("dpkg -i /root/bootseed.deb")
}

// boot starts the node afresh and waits until cloud-init and systemd are done.
func (n *node) boot() {
	n.Helper()
	n.powerOff()
	start, instance := time.Now(), n.cloud.Instance()
	sandbox.Command(n, "sh", "-ec", `ip link delete port0 2>/dev/null || true
		ip link add port0 type veth peer name eth0 address "$1"; ip link set port0 master "$2" up`, "-", instance.MAC, bridge)
	console, err := os.Create(n.consoleFile)
	if err != nil {
		n.Fatal(err)
	}
	defer console.Close()
	// cloud-init takes the AWS path only if the hypervisor's UUID starts with ec2.
	sum := sha256.Sum256([]byte(instance.ID))
	uuid := fmt.Sprintf("ec2%x-%x-%x-%x-%x", sum[:3], sum[3:5], sum[5:7], sum[7:9], sum[9:15])
	n.nspawn = exec.Command("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--resolv-conf=off", "--timezone=off",
		"--link-journal=no", "--console=read-only", "--kill-signal=SIGRTMIN+4", "--network-interface=eth0", "--directory", n.root,
		"sh", "-ec", `mount -o remount,rw /sys; mkdir -p /sys/hypervisor; echo "$1" >/sys/hypervisor/uuid
			mount -o remount,ro /sys; exec /lib/systemd/systemd`, "-", uuid)
	n.nspawn.Env = append(sandbox.Env(), "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1")
	n.nspawn.Stdout, n.nspawn.Stderr = console, console
	if err := n.nspawn.Start(); err != nil {
		n.Fatal(err)
	}
	sandbox.Await(n, "cloud-init to finish", func() bool {
		pid, _ := exec.Command("pgrep", "--parent", strconv.Itoa(n.nspawn.Process.Pid), "--exact", "systemd").Output()
		n.initPID, _ = strconv.Atoi(strings.TrimSpace(string(pid)))
		_, err := os.Lstat(fmt.Sprintf("/proc/%d/root/run/cloud-init/result.json", n.initPID))
		return err == nil
	})
	n.try("timeout 120 systemctl is-system-running --wait")
	n.Logf("booted in %.1f s", time.Since(start).Seconds())
}

func (n *node) powerOff() {
	if n.nspawn == nil {
		return
	}
	_ = n.nspawn.Process.Signal(syscall.SIGTERM)
	giveUp := time.AfterFunc(2*time.Minute, func() { _ = n.nspawn.Process.Kill() })
	_ = n.nspawn.Wait()
	if !giveUp.Stop() {
		n.Error("the node hung while shutting down")
	}
	n.nspawn = nil
}

// try runs a script as root on the running node.
func (n *node) try(script string) (output string, exitCode int) {
	cmd := exec.Command("nsenter", "--target", strconv.Itoa(n.initPID), "--all", "--root", "--wd", "env", "-i", guestPath, "sh", "-c", script)
	out, _ := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode()
}

// run is try for a script that must succeed.
func (n *node) run(script string) string {
	n.Helper()
	output, code := n.try("set -e; " + script)
	if code != 0 {
		n.Fatalf("%s: exit %d\n%s", script, code, output)
	}
	return output
}

// console is this boot's serial console, as get-console-output would show it.
func (n *node) console() string {
	text, _ := os.ReadFile(n.consoleFile)
	return string(text)
}

func lastLines(text string, count int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
