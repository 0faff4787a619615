//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

const stockDatasource = "etc/cloud/cloud.cfg.d/90_dpkg.cfg"

func TestInstallOnALiveCAPANodeAndRemove(t *testing.T) {
	onEachBare(t, guests, func(n *node) {
		// A node that CAPA's own script has bootstrapped: the secrets are gone,
		// the payload is in this file, and IMDS still serves the stub.
		n.write(stockDatasource, "datasource_list: [ Ec2 ]\n")
		n.write("etc/secret-userdata.txt", string(payload(fakeaws.SSM, "a")))
		n.cloud.SetUserData(fakeaws.NewStub(fakeaws.SecretsManager, "eu-west-1", "long-gone", 3).UserData())
		n.boot()
		n.expectRan("a", "a")
		expectSameNode := n.remember()

		n.copyPackage()
		n.run("dpkg -i /root/bootseed.deb")
		n.expect("state before anything has asked", n.run("ls -A /var/lib/bootseed"), "")
		n.run(newToken)
		n.expect("served from", n.status().ServedFrom, status.FromCloudInit)
		n.boot()
		n.expectCleanBoot()
		n.expectRan("a a", "a")
		expectSameNode()

		n.run("dpkg -r bootseed")
		n.expect("what removal leaves", n.run("find /etc -name '*bootseed*'; ss -Htln 'sport = 169'"), "")
		n.boot()
		n.expectIn("cloud-init status", n.run("cloud-init status"), "status: done")
		expectSameNode()
		n.run("dpkg -P bootseed; test ! -e /var/lib/bootseed")
	})
}

func TestUpgradeOnALiveNode(t *testing.T) {
	onEach(t, guests, func(n *node) {
		expectSameNode := n.bootstrap()
		const mainPID = "systemctl show --value -p MainPID bootseed"
		before := n.run(mainPID)
		n.run(`cd /root; dpkg-deb -R bootseed.deb next; sed -i 's/^Version: .*/&+1/' next/DEBIAN/control
			dpkg-deb -Znone -b next next.deb; dpkg -i next.deb`)
		n.expect("the old daemon still runs", n.run(mainPID) == before, false)
		n.run(newToken)
		n.expect("served from", n.status().ServedFrom, status.FromState)
		n.boot()
		n.expectCleanBoot()
		expectSameNode()
	})
}

// This follows an image build: Ansible over SSH to a booted builder, a
// clean-up, and then the disk as a new machine.
func TestImageBuilderRole(t *testing.T) {
	onEachBare(t, []guest{trixie}, func(n *node) {
		dir := n.TempDir()
		sandbox.Command(n, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key"))
		publicKey, _ := os.ReadFile(filepath.Join(dir, "key.pub"))
		n.cloud.Change(func(i *fakeaws.Instance) { i.ID, i.PublicKey = "i-builder", strings.TrimSpace(string(publicKey)) })
		n.write(stockDatasource, "datasource_list: [ Ec2 ]\n")
		n.boot()
		const python = "usr/lib/python3/dist-packages/cloudinit/"
		n.write(stockDatasource, "datasource_list: [ Ec2Kubernetes ]\n")
		n.write(python+"sources/DataSourceEc2Kubernetes.py", "raise SystemExit(1)\n")
		n.write(python+"features.py", n.read(python+"features.py")+
			"# BEGIN ANSIBLE MANAGED BLOCK (by image-builder)\nERROR_ON_USER_DATA_FAILURE = False\n# END ANSIBLE MANAGED BLOCK (by image-builder)\n")

		role, _ := filepath.Abs("../../image-builder/roles/bootseed")
		for name, content := range map[string]string{
			"play.yml":    "- {hosts: all, become: true, roles: ['" + role + "']}\n",
			"config.yaml": "deadline: 3m\n",
		} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				n.Fatal(err)
			}
		}
		play := exec.Command("ansible-playbook", "-i", n.cloud.Instance().IP+",", "-u", "debian", "--private-key", "key",
			"--ssh-common-args", "-o UserKnownHostsFile=/dev/null -o ControlPath=none",
			"-e", "bootseed_deb="+os.Getenv("BOOTSEED_DEB"), "-e", "bootseed_config="+filepath.Join(dir, "config.yaml"), "play.yml")
		play.Dir, play.Env = dir, append(sandbox.Env(), "HOME="+dir, "LC_ALL=C.UTF-8",
			"ANSIBLE_HOST_KEY_CHECKING=false", "ANSIBLE_INJECT_FACT_VARS=false", "ANSIBLE_PIPELINING=true", "ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3")
		if output, err := play.CombinedOutput(); err != nil {
			n.Fatalf("ansible-playbook: %v\n%s", err, output)
		}
		n.expect("patches left in cloud-init", n.run("dpkg --verify cloud-init; find /"+python+" -name '*Kubernetes.py'"), "")
		n.expect("state baked into the image", n.run("ls -A /var/lib/bootseed"), "")
		n.expect("settings", n.read(settingsFile), "deadline: 3m\n")
		n.run("cloud-init clean --logs")

		n.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-node" })
		n.bootstrap()
		n.expectRan("a", "a")
	})
}
