//go:build e2e && vm

package e2e

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

const emulatedBoot = 15 * time.Minute

// vm boots a disk in QEMU, and is reached over SSH.
type vm struct {
	dir, address string
	qemu         *exec.Cmd
}

// onVM runs a scenario whose node, once written to, is frozen into a disk image at its first boot.
func onVM(t *testing.T, scenario func(*node, *vm)) {
	onEach(t, []guest{trixie.with("linux-image-cloud-amd64")}, func(n *node) {
		v := &vm{dir: filepath.Dir(n.root), address: n.cloud.Instance().IP}
		sandbox.Command(n, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", v.path("key"))
		publicKey, _ := os.ReadFile(v.path("key.pub"))
		n.write("root/.ssh/authorized_keys", string(publicKey))
		n.write("etc/fstab", "/dev/vda / ext4 defaults 0 1\n")
		n.write(containerConfig, "growpart: {mode: 'off'}\nlocale: false\n")
		// cloud-init's hotplug rule is only for the drivers that EC2 has.
		n.write("etc/udev/rules.d/89-as-on-ec2.rules", `SUBSYSTEM=="net", ENV{ID_NET_DRIVER}=="virtio_net", ENV{ID_NET_DRIVER}="ena"`+"\n")
		n.chroot("rm /" + containerNetwork)
		sandbox.Command(n, "sh", "-ec", `for tap in tap0 tap1; do ip tuntap add $tap mode tap; ip link set $tap master "$1" up; done`, "-", bridge)
		n.hardware = v
		scenario(n, v)
	})
}

func (v *vm) path(name string) string { return filepath.Join(v.dir, name) }

func (v *vm) powerOn(n *node, console *os.File) {
	if _, err := os.Stat(v.path("disk")); err != nil {
		sandbox.Command(n, "mke2fs", "-q", "-t", "ext4", "-d", n.root, v.path("disk"), "2G")
	}
	// KVM only on request: under nested virtualisation it can open, and then fail.
	v.qemu = exec.Command("qemu-system-x86_64", "-accel", cmp.Or(os.Getenv("BOOTSEED_QEMU_ACCEL"), "tcg"), "-m", "1G", "-nodefaults", "-display", "none", "-no-reboot",
		"-serial", "stdio", "-monitor", "unix:"+v.path("monitor")+",server,nowait", "-device", "virtio-rng-pci",
		"-smbios", "type=1,manufacturer=Amazon EC2,uuid="+n.uuid()+",serial="+n.uuid(),
		"-kernel", filepath.Join(n.root, "vmlinuz"), "-initrd", filepath.Join(n.root, "initrd.img"), "-append", "root=/dev/vda ro console=ttyS0",
		"-drive", "file="+v.path("disk")+",format=raw,if=virtio",
		"-netdev", "tap,id=first,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,romfile=,netdev=first,mac="+n.cloud.Instance().MAC,
		"-netdev", "tap,id=second,ifname=tap1,script=no,downscript=no")
	v.qemu.Stdout, v.qemu.Stderr = console, console
	if err := v.qemu.Start(); err != nil {
		n.Fatalf("%v; install qemu-system-x86", err)
	}
}

func (v *vm) start(n *node, console *os.File) {
	v.powerOn(n, console)
	sandbox.AwaitWithin(n, emulatedBoot, "cloud-init to finish", func() bool { return strings.Contains(n.console(), " finished at ") })
	sandbox.Await(n, "SSH", func() bool { return v.command("true").Run() == nil })
}

func (v *vm) stop(n *node) {
	if v.qemu == nil {
		return
	}
	if v.command("systemctl", "poweroff", "--when=+1s").Run() != nil {
		_ = v.qemu.Process.Kill()
	}
	n.awaitExit(v.qemu)
	v.qemu = nil
}

func (v *vm) command(args ...string) *exec.Cmd {
	var quoted []string
	for _, arg := range args {
		quoted = append(quoted, "'"+strings.ReplaceAll(arg, "'", `'\''`)+"'")
	}
	return exec.Command("ssh", "-q", "-F", "none", "-i", v.path("key"), "-o", "BatchMode=yes", "-o", "ConnectTimeout=20",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "root@"+v.address, strings.Join(quoted, " "))
}

func (v *vm) readFile(_ *node, path string) string {
	content, _ := v.command("cat", "/"+path).Output()
	return string(content)
}

func TestVMFirstBootThenAHotPluggedNIC(t *testing.T) {
	onVM(t, func(n *node, v *vm) {
		n.write(settingsFile, "idle_exit: 10s\n")
		expectSameNode := n.bootstrap()
		n.awaitNoDaemon()
		n.expectRan("a", "a")
		n.expectIn("the serial port", n.console(), "bootseed[PID]: ready: serving capa user-data")

		nic := "network/interfaces/macs/" + secondMAC + "/"
		n.cloud.Change(func(i *fakeaws.Instance) {
			i.MetaData = map[string]string{nic + "device-number": "1", nic + "mac": secondMAC, nic + "local-ipv4s": secondIP, nic + "subnet-ipv4-cidr-block": "10.0.0.0/24"}
		})
		monitor, err := net.Dial("unix", v.path("monitor"))
		if err != nil {
			n.Fatal(err)
		}
		defer monitor.Close()
		fmt.Fprintln(monitor, "device_add virtio-net-pci,romfile=,netdev=second,mac="+secondMAC)
		// cloud-init writes a NIC's configuration only if the meta-data lists it.
		sandbox.AwaitWithin(n, emulatedBoot, "the new NIC's address", func() bool {
			output, _ := n.try("grep " + secondMAC + " /etc/netplan/50-cloud-init.yaml && ip -brief address")
			return strings.Contains(output, secondIP)
		})
		n.expect("user-data after the hotplug", n.run("cloud-init query userdata")+"\n", string(payload(fakeaws.SecretsManager, "a")))
		expectSameNode()
	})
}

func TestVMDiagnosisOnTheSerialPort(t *testing.T) {
	onVM(t, func(n *node, _ *vm) {
		n.write(settingsFile, "deadline: 5s\n")
		stub := n.launch(fakeaws.SSM, "a")
		n.cloud.SetPolicy(fakeaws.Call.IsDelete)
		n.boot()
		n.expectRescue(fault.AccessDenied, n.cloud.Instance().Role, "ssm:GetParameter", stub.ChunkName(0))
	})
}

func TestVMPowerCutOnceTheSecretsAreDeleted(t *testing.T) {
	onVM(t, func(n *node, v *vm) {
		n.launch(fakeaws.SecretsManager, "a")
		console, err := os.Create(n.consoleFile)
		if err != nil {
			n.Fatal(err)
		}
		defer console.Close()
		v.powerOn(n, console)
		sandbox.AwaitWithin(n, emulatedBoot, "the deletes", func() bool { return len(n.cloud.SecretNames()) == 0 })
		_ = v.qemu.Process.Kill() // all that the guest has not flushed is lost
		n.awaitExit(v.qemu)
		v.qemu = nil
		n.expect("cloud-init got as far as its modules", strings.Contains(n.console(), "running 'modules:"), false)

		n.boot()
		n.expectCleanBoot()
		n.expect("served from", n.status().ServedFrom, status.FromState)
		n.expectRan("a", "a")
		n.awaitSecretsGone()
	})
}
