//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"bootseed/internal/tests/sandbox"
)

// hardware is what a disk boots on: a container or a virtual machine.
type hardware interface {
	// start returns once commands can be run and cloud-init has finished.
	start(n *node, console *os.File)
	// stop does nothing if the node is off.
	stop(n *node)
	command(args ...string) *exec.Cmd
	readFile(n *node, path string) string
}

// node is one disk, the instance that it is attached to, and its VPC.
type node struct {
	*testing.T
	*vpc
	guest    guest
	hardware hardware

	root, consoleFile string
	booted            bool
}

func newNode(t *testing.T, g guest, network *vpc) *node {
	dir, err := os.MkdirTemp("", "node") // the sandbox removes it
	if err != nil {
		t.Fatal(err)
	}
	n := &node{T: t, vpc: network, guest: g, hardware: &container{}, root: filepath.Join(dir, "root"), consoleFile: filepath.Join(dir, "console")}
	sandbox.Command(t, "sh", "-ec", `cd "$1"; mkdir upper work root
		mount -t overlay -o "lowerdir=$2,upperdir=upper,workdir=work" overlay root`, "-", dir, g.tree(t))

	n.write("usr/local/share/ca-certificates/fake-aws.crt", string(network.caPEM))
	// What any image build does; then what a container lacks: disks, udev, a permanent MAC.
	n.chroot(`cat /usr/local/share/ca-certificates/fake-aws.crt >>/etc/ssl/certs/ca-certificates.crt
		rm -f /etc/ssh/ssh_host_*; : >/etc/machine-id; echo localhost >/etc/hostname; echo 127.0.0.1 localhost >/etc/hosts
		ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf; systemctl enable systemd-networkd systemd-resolved`)
	n.write(containerConfig, "growpart: {mode: 'off'}\nresize_rootfs: false\nlocale: false\nupdates: {network: {when: [boot-new-instance]}}\n")
	n.write(containerNetwork, "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n")
	n.write("etc/systemd/system/netplan-configure.service.d/no-udev.conf", "[Service]\nExecStartPost=\n")
	if version := n.chroot(`dpkg-query -W -f '${Version}' cloud-init; dpkg --verify cloud-init`); !strings.HasPrefix(version, g.cloudInit+"-") || strings.Contains(version, "\n") {
		t.Fatalf("want unpatched cloud-init %s, have %s", g.cloudInit, version)
	}
	t.Cleanup(func() {
		if t.Failed() && n.booted {
			report, _ := n.try("journalctl -b -u bootseed --no-pager; cloud-init status --long; systemctl --failed; grep -E 'WARN|ERROR' /var/log/cloud-init.log | tail")
			t.Log(report)
		}
		if t.Failed() {
			t.Logf("the console ends:\n%s", lastLines(n.console(), 30))
		}
		n.powerOff()
	})
	return n
}

const (
	containerConfig  = "etc/cloud/cloud.cfg.d/50_container.cfg"
	containerNetwork = "etc/systemd/network/05-eth0.network"
)

func (n *node) write(path, content string) {
	n.Helper()
	writeFile(n, filepath.Join(n.root, path), content)
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// read returns a file on the disk, or "" if it is not there.
func (n *node) read(path string) string { return n.hardware.readFile(n, path) }

const guestPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

// chroot runs a script on the disk, as an image build would.
func (n *node) chroot(script string) string {
	n.Helper()
	return sandbox.Command(n, "chroot", n.root, "env", "-i", guestPath, "sh", "-ec", script)
}

func (n *node) copyPackage() {
	sandbox.Command(n, "cp", fromMake(n, "BOOTSEED_DEB"), filepath.Join(n.root, "root/bootseed.deb"))
}

func (n *node) install() {
	n.copyPackage()
	n.chroot("dpkg -i /root/bootseed.deb")
}

// uuid starts with ec2, or cloud-init would not take the AWS path.
func (n *node) uuid() string {
	sum := sha256.Sum256([]byte(n.cloud.Instance().ID))
	return fmt.Sprintf("ec2%.5s-%x-%x-%x-%x", fmt.Sprintf("%x", sum[:3]), sum[3:5], sum[5:7], sum[7:9], sum[9:15])
}

// boot starts the node afresh and waits until cloud-init and systemd are done.
func (n *node) boot() {
	n.Helper()
	n.powerOff()
	console, err := os.Create(n.consoleFile)
	if err != nil {
		n.Fatal(err)
	}
	defer console.Close()
	start := time.Now()
	n.hardware.start(n, console)
	n.booted = true
	n.try("timeout 120 systemctl is-system-running --wait")
	n.Logf("booted in %.1f s", time.Since(start).Seconds())
}

func (n *node) powerOff() {
	n.hardware.stop(n)
	n.booted = false
}

// awaitExit ends a machine's process if it does not end by itself.
func (n *node) awaitExit(machine *exec.Cmd) {
	giveUp := time.AfterFunc(3*time.Minute, func() { _ = machine.Process.Kill() })
	_ = machine.Wait()
	if !giveUp.Stop() {
		n.Error("the node hung while shutting down")
	}
}

// try runs a script as root on the running node.
func (n *node) try(script string) (output string, exitCode int) {
	cmd := n.hardware.command("env", "-i", guestPath, "sh", "-c", script)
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
	return processID.ReplaceAllString(colour.ReplaceAllString(string(text), ""), "bootseed[PID]: ")
}

var (
	processID = regexp.MustCompile(`bootseed\[\d+\]: `)
	colour    = regexp.MustCompile("\x1b\\[[0-9;:]*m")
)

func lastLines(text string, count int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
