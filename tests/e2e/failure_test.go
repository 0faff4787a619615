//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

const settingsFile = "etc/bootseed/config.yaml"

// expectRescue checks that every place an operator looks has the same words.
func (n *node) expectRescue(code fault.Code, mentions ...string) {
	n.Helper()
	n.expectCloudInitError()
	n.expect("instance ID", n.instanceID(), n.cloud.Instance().ID+"-rescue")
	n.expectRan("", "")
	n.expect("secrets kept", len(n.cloud.SecretNames()), 3)
	s := n.status()
	if s.State != status.Failed || !s.Rescue || s.Error.Code != code {
		n.Fatalf("want rescue for %s, have %+v", code, s)
	}
	words := "failed: " + s.Error.Error()
	n.expectIn("the diagnosis", words, mentions...)
	n.expectIn("the console", n.console(), "bootseed[PID]: "+words, "bootseed[PID]: rescue:")
	n.expectIn("the journal", n.run("journalctl -b -u bootseed -p err -o cat"), words)
	n.expectIn("systemctl status", n.run("systemctl status --full --lines=0 bootseed"), words)
	if n.guest != bullseye { // which has no such command
		n.run("cloud-init schema --config-file /var/lib/cloud/instance/user-data.txt")
	}
	n.expectIn("cloud-init's output", n.read("var/log/cloud-init-output.log"), words)
	output, exit := n.try("setpriv --reuid=nobody bootseed status")
	n.expectIn("bootseed status", output, words)
	n.expect("exit code of bootseed status", exit, 1)
}

func TestDeniedNodeIsRescuedAndRecoversWithAReboot(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.chroot("ssh-keygen -q -t ed25519 -N '' -f /root/key-pair")
		n.cloud.Change(func(i *fakeaws.Instance) { i.PublicKey = strings.TrimSpace(n.read("root/key-pair.pub")) })
		stub := n.launch(fakeaws.SecretsManager, "a")
		n.cloud.SetPolicy(func(fakeaws.Call) bool { return false })
		mentions := []string{n.cloud.Instance().Role, "secretsmanager:GetSecretValue", stub.ChunkName(0)}

		n.write(settingsFile, "deadline: 12s\n")
		n.boot()
		n.expectRescue(fault.AccessDenied, mentions...)
		n.expectIn("the console", n.console(), "bootseed[PID]: waiting: access-denied", "of at most 12s")
		n.expect("login with the key pair", n.run("ssh -q -i /root/key-pair -o StrictHostKeyChecking=no -o BatchMode=yes debian@127.0.0.1 whoami"), "debian")

		n.write(settingsFile, "deadline: 2s\n")
		n.write("var/log/cloud-init-output.log", "")
		n.boot()
		n.expectRescue(fault.AccessDenied, mentions...)

		// Rescue lasts the whole boot, even through the fix and a restart.
		n.cloud.SetPolicy(fakeaws.NodeRole)
		n.run("systemctl restart bootseed")
		sandbox.Await(n, "the restarted daemon", func() bool { return n.status().State != status.Waiting })
		n.expectRescue(fault.AccessDenied, mentions...)

		n.boot()
		n.expectCleanBoot()
		n.expectRan("a", "a")
		n.awaitSecretsGone()
	})
}

func TestBrokenSettingsOnAFirstBoot(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.launch(fakeaws.SSM, "a")
		// The key's name ends up inside the rescue cloud-config, and must stay text there.
		n.write(settingsFile, "\"'\\\"$(touch /pwn)`{{x}}`%s\": 1\n")
		n.boot()
		n.expectRescue(fault.ConfigInvalid, "/etc/bootseed/config.yaml: line 1: unknown key '\"$(touch /pwn)`{{x}}`%s")
		n.run("test ! -e /pwn; rm /" + settingsFile)
		n.boot()
		n.expectCleanBoot()
		n.expectRan("a", "a")
	})
}

func TestBootstrappedNodeKeepsItsIdentity(t *testing.T) {
	onEach(t, guests, func(n *node) {
		expectSameNode := n.bootstrap()
		bootcmds := "a"
		reboot := func(from status.Origin, warning string) {
			n.Helper()
			n.boot()
			n.expectCleanBoot()
			bootcmds += " a"
			n.expectRan(bootcmds, "a")
			expectSameNode()
			s := n.status()
			n.expect("served from", s.ServedFrom, from)
			n.expectIn("the warnings", strings.Join(s.Warnings, "\n"), warning)
			n.expectIn("the console", n.console(), warning)
		}

		restore := blackHole(n.T, imdsAddress)
		reboot(status.FromState, "imds-unreachable")
		restore()

		n.write(settingsFile, "dedline: 1m\n")
		reboot(status.FromState, "config-invalid")
		n.run("rm /" + settingsFile)

		n.cloud.SetUserData(fakeaws.NewStub(fakeaws.SSM, "eu-west-1", "changed", 1).UserData())
		reboot(status.FromState, "has changed")

		n.run("truncate --size=-100 /var/lib/bootseed/instances/*/payload")
		reboot(status.FromCloudInit, "is damaged")

		n.powerOff()
		n.chroot("rm -r /var/lib/bootseed")
		reboot(status.FromCloudInit, "user-data.txt is served")
	})
}

func TestMissingDaemonIsAnErrorAndHarmsNothing(t *testing.T) {
	onEach(t, guests, func(n *node) {
		expectSameNode := n.bootstrap()
		hostname := n.run("cat /etc/hostname")
		// As shipped, cloud-init would wait 11 minutes in each of two stages.
		n.write("etc/cloud/cloud.cfg.d/99_zz_impatient.cfg", "datasource: {Ec2: {max_wait: 2, timeout: 2}}\n")
		n.run("systemctl mask bootseed.socket bootseed.service")
		n.boot()
		n.expectCloudInitError()
		if n.guest == bookworm || n.guest == bullseye {
			n.expect("instance ID", n.instanceID(), "iid-datasource-none")
			n.expectIn("the console", n.console(), "no token from bootseed")
		}
		n.expect("host name", n.run("cat /etc/hostname"), hostname)
		expectSameNode()

		n.run("systemctl unmask bootseed.socket bootseed.service; rm /etc/cloud/cloud.cfg.d/99_zz_impatient.cfg")
		n.boot()
		n.expectCleanBoot()
		expectSameNode()
	})
}

// lossyRelay stands between cloud-init and bootseed, and loses user-data only,
// as a crash at the worst moment would.
const lossyRelay = `import socket, socketserver
class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        request = self.request.recv(65536)
        if b"/user-data " in request:
            return
        with socket.create_connection(("127.0.0.1", 169)) as daemon:
            daemon.sendall(request.replace(b"keep-alive", b"close"))
            while answer := daemon.recv(65536):
                self.request.sendall(answer)
socketserver.ThreadingTCPServer(("127.0.0.1", 170), Relay).serve_forever()
`

// runEarly makes a Python script run as user from before cloud-init starts.
func (n *node) runEarly(user, script string) {
	n.write("usr/local/bin/early.py", script)
	n.write("etc/systemd/system/early.service", "[Unit]\nDefaultDependencies=no\nAfter=bootseed.service\nBefore=cloud-init-local.service\n"+
		"[Service]\nUser="+user+"\nExecStart=/usr/bin/python3 /usr/local/bin/early.py\nExecStartPost=/bin/sleep 1\n[Install]\nWantedBy=cloud-init-local.service\n")
	n.chroot("systemctl enable early.service")
}

func TestLostUserDataNeverBootsGreen(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.launch(fakeaws.SecretsManager, "a")
		n.runEarly("root", lossyRelay)
		n.write("etc/cloud/cloud.cfg.d/99_zz_relay.cfg", "datasource: {Ec2: {metadata_urls: ['http://127.0.0.1:170']}}\n")
		n.boot()
		n.expectCloudInitError()
		n.expectRan("", "")
		n.expectIn("the journal", n.run("journalctl -b -u bootseed"), "had not read its user-data")

		// By now the saved payload is the only copy.
		n.awaitSecretsGone()
		n.run("rm /etc/cloud/cloud.cfg.d/99_zz_relay.cfg")
		n.boot()
		n.expectCleanBoot()
		n.expectRan("a", "a")
	})
}

func TestKillWhileHoldingTheTokenAndThrottledDeletes(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.launch(fakeaws.SSM, "a")
		var kill sync.Once
		n.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
			if call.IsRead() {
				kill.Do(func() { n.killDaemonOnceAsked() })
			} else if call.IsDelete() {
				return fakeaws.APIError(http.StatusBadRequest, "ThrottlingException", "Rate exceeded")
			}
			return nil
		})
		n.write(settingsFile, "textfile: /var/lib/prometheus/node-exporter/bootseed.prom\n")
		n.chroot("install -d /var/lib/prometheus/node-exporter")
		n.boot()
		// Not flawless: cloud-init warns of the dropped connection, then asks again.
		output, _ := n.try("cloud-init status --long")
		n.expectIn("cloud-init status", output, "status: done", "DataSourceEc2Local")
		n.expectRan("a", "a")
		n.expect("restarts", n.run("systemctl show --value -p NRestarts bootseed"), "1")
		const textfile = "setpriv --reuid=nobody cat /var/lib/prometheus/node-exporter/bootseed.prom"
		n.expectIn("the textfile", n.run(textfile), "bootseed_undeleted_secrets 3", `bootseed_state{state="ready"} 1`)

		// Now the deletes work, but only once the temporary network is gone.
		n.powerOff()
		n.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
			if call.IsDelete() && strings.Contains(n.read("var/lib/cloud/data/status.json"), `"stage": "init-local"`) {
				return fakeaws.Stall
			}
			return nil
		})
		n.boot()
		n.expectCleanBoot()
		n.awaitSecretsGone()
		sandbox.Await(n, "the textfile", func() bool { return strings.Contains(n.run(textfile), "bootseed_undeleted_secrets 0") })
	})
}

// killDaemonOnceAsked sends SIGKILL once cloud-init is waiting for its token.
// The sandbox's PID namespace holds only this test's processes.
func (n *node) killDaemonOnceAsked() {
	pid := strings.TrimSpace(sandbox.Command(n, "pgrep", "--exact", "bootseed"))
	sandbox.Await(n, "cloud-init to connect", func() bool {
		return sandbox.Command(n, "nsenter", "--target", pid, "--net", "ss", "-Htn", "state", "established", "dport = 169") != ""
	})
	sandbox.Command(n, "kill", "-KILL", pid)
}
