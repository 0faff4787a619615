//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

const canary = "CANARY-3f9a1c-never-to-be-seen"

// payload is shaped like CABPK's output, and large enough for three chunks at
// CAPA's real sizes. Its commands append label to a file each.
func payload(service, label string) []byte {
	noise := sandbox.Noise(map[string]int{fakeaws.SecretsManager: 16000, fakeaws.SSM: 7000}[service])
	return fmt.Appendf(nil, `## template: jinja
#cloud-config
write_files:
  - path: /etc/kubernetes/pki/ca.key
    permissions: "0600"
    content: %s %s
  - path: /etc/node-name
    content: "{{ ds.meta_data.local_hostname }} naïve"
bootcmd:
  - echo %[3]s >>/var/log/bootcmd
runcmd:
  - echo %[3]s >>/var/log/runcmd
`, canary, base64.StdEncoding.EncodeToString(noise), label)
}

// launch makes the node a new CAPA machine.
func (n *node) launch(service, label string) fakeaws.Stub {
	n.Helper()
	stub := n.cloud.LaunchWithCAPA(service, payload(service, label), 1)
	if stub.Chunks != 3 {
		n.Fatalf("the payload takes %d chunks, want 3", stub.Chunks)
	}
	return stub
}

func (n *node) expect(what string, got, want any) {
	n.Helper()
	if got != want {
		n.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func (n *node) expectIn(what, text string, wanted ...string) {
	n.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			n.Errorf("%s lacks %q:\n%s", what, want, lastLines(text, 40))
		}
	}
}

func (n *node) status() (s status.Status) {
	n.Helper()
	if err := json.Unmarshal([]byte(n.run("curl -fsS 127.0.0.1:169/status")), &s); err != nil {
		n.Fatal(err)
	}
	return s
}

// expectCleanBoot checks for a boot that an operator would call flawless.
func (n *node) expectCleanBoot() {
	n.Helper()
	// From 23.4, a degraded boot says "done" too, but exits 2.
	output, code := n.try("cloud-init status --long")
	n.expect("exit code of cloud-init status", code, 0)
	n.expectIn("cloud-init status", output, "status: done", "DataSourceEc2Local")
	n.expect("degraded", strings.Contains(output, "degraded"), false)
	n.expect("instance ID", n.instanceID(), n.cloud.Instance().ID)
	n.expect("failed units", n.run("systemctl --failed --plain --no-legend"), "")
	n.expect("ordering cycle", strings.Contains(n.console()+n.run("journalctl -b"), "ordering cycle"), false)
	n.expect("traces of the stub's script", n.read("var/log/stub-was-run"), "")
	n.run("bootseed status")
}

// expectBootByFallback checks for a boot that cloud-init's network stage has
// saved. From 23.4 it counts as degraded.
func (n *node) expectBootByFallback() {
	n.Helper()
	output, _ := n.try("cloud-init status --long")
	n.expectIn("cloud-init status", output+"\n", "status: done", "DataSourceEc2\n")
	n.expect("instance ID", n.instanceID(), n.cloud.Instance().ID)
	n.run("bootseed status")
}

func (n *node) expectCloudInitError() {
	n.Helper()
	output, code := n.try("cloud-init status")
	n.expect("exit code of cloud-init status", code, 1)
	n.expectIn("cloud-init status", output, "status: error")
}

func (n *node) expectRan(bootcmd, runcmd string) {
	n.Helper()
	n.expect("bootcmd runs", strings.Join(strings.Fields(n.read("var/log/bootcmd")), " "), bootcmd)
	n.expect("runcmd runs", strings.Join(strings.Fields(n.read("var/log/runcmd")), " "), runcmd)
}

func (n *node) awaitSecretsGone() {
	n.Helper()
	sandbox.Await(n, "the secrets to be deleted", func() bool { return len(n.cloud.SecretNames()) == 0 && n.status().PendingDeletes == 0 })
}

func (n *node) awaitNoDaemon() {
	n.Helper()
	sandbox.Await(n, "the idle daemon to exit", func() bool { _, code := n.try("pgrep --exact bootseed"); return code == 1 })
}

func (n *node) instanceID() string {
	return strings.TrimSpace(n.read("var/lib/cloud/data/instance-id"))
}

func (n *node) hostKeys() string {
	n.Helper()
	return n.run("cat /etc/ssh/ssh_host_*_key.pub")
}

// bootstrap takes the node through a normal first boot. It returns a check
// that a later boot has left its identity alone and has not called a store.
func (n *node) bootstrap() (expectSameNode func()) {
	n.Helper()
	n.launch(fakeaws.SecretsManager, "a")
	n.boot()
	n.expectCleanBoot()
	n.awaitSecretsGone()
	return n.remember()
}

func (n *node) remember() (expectSameNode func()) {
	keys, runs := n.hostKeys(), n.read("var/log/runcmd")
	n.cloud.TakeAPICalls()
	return func() {
		n.Helper()
		n.expect("host keys", n.hostKeys(), keys)
		n.expect("runcmd runs", n.read("var/log/runcmd"), runs)
		n.expect("AWS API calls", len(n.cloud.TakeAPICalls()), 0)
	}
}
