//go:build e2e

package e2e

import (
	"slices"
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

func TestPointerInMIMEBootsWithItsNeighbours(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.cloud.SetPolicy(func(call fakeaws.Call) bool { return !call.IsDelete() })
		n.cloud.Change(func(i *fakeaws.Instance) { i.TagKeys = []string{"kubernetes.io/cluster/prod"} })
		n.cloud.Put(fakeaws.SecretsManager, "prod/node", payload(fakeaws.SecretsManager, "config"))
		// This payload has the same boundary as the document around it.
		const head = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n"
		script := func(word string) string {
			return "--//\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho " + word + " >>/var/log/runcmd\n"
		}
		n.cloud.Put(fakeaws.SSM, "/prod/extra", []byte(head+script("nested")+"--//--\n"))
		n.cloud.SetUserData([]byte(head + script("before") + "--//\nContent-Type: text/x-bootseed\n\n" +
			"parts:\n  - from: secretsmanager:prod/node\n  - from: ssm:/prod/extra\nrequire_tags: [\"kubernetes.io/cluster/*\"]\n" +
			script("after") + "--//\nContent-Type: text/cloud-config\n\n#cloud-config\n" +
			"merge_how: \"list(append)+dict(no_replace,recurse_list)+str()\"\nruncmd: ['echo merged >>/var/log/runcmd']\n--//--\n"))
		n.boot()
		n.expectCleanBoot()
		n.expectRan("config", "before nested after config merged")
		n.expect("rendered jinja", n.read("etc/node-name"), n.cloud.Instance().Hostname()+" naïve")
		n.expect("tags read from EC2's real host name", slices.ContainsFunc(n.cloud.TakeAPICalls(), func(call fakeaws.Call) bool {
			return call.Host == apiHost(fakeaws.EC2)
		}), true)
		n.expect("secrets kept", len(n.cloud.SecretNames()), 2)
	})
}

func TestFallbackWhenOnlyTheLeasesDNSWorks(t *testing.T) {
	onEach(t, guests, func(n *node) {
		blackHole(n.T, vpcResolver)
		n.launch(fakeaws.SecretsManager, "a")
		n.boot()
		output, _ := n.try("cloud-init status --long")
		n.expectIn("cloud-init status", output+"\n", "status: done", "DataSourceEc2\n")
		n.expectIn("the console", n.console(), "bootseed: refused cloud-init's local stage", "dns-failed: cannot resolve "+apiHost(fakeaws.SecretsManager))
		n.expect("instance ID", n.instanceID(), n.cloud.Instance().ID)
		n.expectRan("a", "a")
		n.awaitSecretsGone()

		// A reboot needs no DNS, so it must not take the fallback.
		expectSameNode := n.remember()
		n.boot()
		n.expectCleanBoot()
		expectSameNode()
	})
}
