//go:build e2e

package e2e

import (
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

func TestCAPANodeBootsRebootsAndIsCloned(t *testing.T) {
	t.Parallel()
	for _, service := range []string{fakeaws.SecretsManager, fakeaws.SSM} {
		t.Run(service, func(t *testing.T) {
			onEach(t, guests, func(n *node) {
				n.launch(service, "first")
				n.boot()
				n.expectCleanBoot()
				n.expectRan("first", "first")
				n.expect("rendered jinja", n.read("etc/node-name"), n.cloud.Instance().Hostname()+" naïve")
				n.expect("user-data", n.userData(), string(payload(service, "first")))
				n.awaitSecretsGone()
				reads := 0
				for _, call := range n.cloud.TakeAPICalls() {
					n.expect("host of "+call.Action, call.Host, apiHost(service))
					n.expect("node role allows "+call.Action, fakeaws.NodeRole(call), true)
					if call.IsRead() {
						reads++
					}
				}
				n.expect("reads", reads, 3)
				n.Logf("phases: %v", n.status().PhaseSeconds)

				expectSameNode, keys := n.remember(), n.hostKeys()
				n.boot()
				n.expectCleanBoot()
				n.expectRan("first first", "first")
				n.expect("served from", n.status().ServedFrom, status.FromState)
				expectSameNode()

				n.powerOff()
				n.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-0fedcba9876543210" })
				n.launch(service, "clone")
				n.boot()
				n.expectCleanBoot()
				n.expectRan("first first clone", "first clone")
				n.expect("the clone has the old host keys", n.hostKeys() == keys, false)
				n.expect("state", n.run("ls /var/lib/bootseed/instances"), "i-0fedcba9876543210")
				n.awaitSecretsGone()
			})
		})
	}
}

// userData is what cloud-init says that it was served.
func (n *node) userData() string {
	return n.read("var/lib/cloud/instances/" + n.instanceID() + "/user-data.txt")
}

func TestPlainUserDataArrivesUnchanged(t *testing.T) {
	const cloudConfig = "## template: jinja\n#cloud-config\nruncmd:\n  - echo pool-{{ ds.meta_data.instance_type }} >>/var/log/runcmd\n"
	kinds := []struct {
		name, ran string
		data      []byte
	}{
		{"machinepool", "pool-m7i.large", []byte(cloudConfig)},
		{"kops", "kops", []byte("#!/bin/bash\nset -o errexit\nexport REGION=\"eu-west-1\"\necho kops >>/var/log/runcmd\n")},
		{"eksctl", "eksctl", []byte("MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=\"//\"\r\n\r\n" +
			"--//\r\nContent-Type: text/cloud-boothook\r\n\r\n#!/bin/sh\ntrue\n\r\n" +
			"--//\r\nContent-Type: text/x-shellscript\r\n\r\n#!/bin/sh\necho eksctl >>/var/log/runcmd\n\r\n--//--\r\n")},
		{"gzip", "pool-m7i.large", fakeaws.Gzip([]byte(cloudConfig))},
		{"none", "", nil},
	}
	onEach(t, guests, func(n *node) {
		for _, kind := range kinds {
			n.powerOff()
			n.write("var/log/runcmd", "")
			n.cloud.Change(func(i *fakeaws.Instance) { i.ID, i.UserData = "i-"+kind.name, kind.data })
			n.boot()
			n.expectCleanBoot()
			n.expect(kind.name+" user-data", n.userData(), string(kind.data))
			n.expectRan("", kind.ran)
			n.expect("source", n.status().Source, userdata.SourcePassthrough)
			n.expect("AWS API calls", len(n.cloud.TakeAPICalls()), 0)
		}
	})
}

func TestIdleDaemonExitsAndTheSocketBringsItBack(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.write(settingsFile, "idle_exit: 2s\n")
		expectSameNode := n.bootstrap()
		before := n.run("curl -fsS 127.0.0.1:169/status")
		n.awaitNoDaemon()
		n.expectIn("systemctl status", n.run("systemctl status --full --lines=0 bootseed || true"), "inactive", `Status: "ready: serving capa`)
		n.expect("the status", n.run("curl -fsS 127.0.0.1:169/status"), before)
		n.awaitNoDaemon()
		n.expectIn("the metrics", n.run("curl -fsS 127.0.0.1:169/metrics"), `bootseed_state{state="ready"} 1`, `phase="fetch"`)
		n.awaitNoDaemon()

		// Without its cache, cloud-init crawls again, as it does for a new NIC.
		n.cloud.Change(func(i *fakeaws.Instance) { i.MetaData = map[string]string{"instance-type": "changed.large"} })
		n.run("cd /var/lib/cloud/instance; rm obj.pkl user-data.txt; cloud-init init")
		n.expectIn("cloud-init's meta-data", n.run("cat /run/cloud-init/instance-data.json"), "changed.large")
		n.expect("user-data", n.userData(), string(payload(fakeaws.SecretsManager, "a")))
		n.awaitNoDaemon()
		n.expect("restarts after a failure", n.run("systemctl show --value -p NRestarts bootseed"), "0")
		expectSameNode()
	})
}
