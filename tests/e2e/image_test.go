//go:build e2e

package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

const cloudInitSource = "usr/lib/python3/dist-packages/cloudinit/"

// startBuilder boots the node as Packer's instance, and leaves it as
// image-builder's own roles do. It returns a function that runs our role.
func (n *node) startBuilder() (play func(variables map[string]any) (output string, err error)) {
	dir := n.TempDir()
	sandbox.Command(n, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key"))
	publicKey, _ := os.ReadFile(filepath.Join(dir, "key.pub"))
	n.cloud.Change(func(i *fakeaws.Instance) {
		i.ID, i.PublicKey, i.UserData = "i-builder", strings.TrimSpace(string(publicKey)), []byte("#cloud-config\nrepo_upgrade: none")
	})
	n.write(stockDatasource, "datasource_list: [ Ec2 ]\n")
	n.boot()
	const ignoreErrors, marker = "ERROR_ON_USER_DATA_FAILURE = False\n", " ANSIBLE MANAGED BLOCK (by image-builder)\n"
	n.write(stockDatasource, "datasource_list: [ Ec2Kubernetes ]\n")
	n.write(cloudInitSource+"sources/DataSourceEc2Kubernetes.py", "raise SystemExit(1)\n")
	n.write(cloudInitSource+"feature_overrides.py", ignoreErrors)
	n.write(cloudInitSource+"features.py", n.read(cloudInitSource+"features.py")+"# BEGIN"+marker+ignoreErrors+"# END"+marker)

	role, _ := filepath.Abs("../../image-builder/roles/bootseed")
	writeFile(n, filepath.Join(dir, "play.yml"), "- {hosts: all, become: true, tasks: [include_role: {name: '"+role+"'}]}\n")
	return func(variables map[string]any) (string, error) {
		extra, _ := json.Marshal(variables)
		cmd := exec.Command("ansible-playbook", "-i", n.cloud.Instance().IP+",", "-u", "debian", "--private-key", "key",
			"--ssh-common-args", "-o UserKnownHostsFile=/dev/null", "-e", string(extra), "play.yml")
		cmd.Dir, cmd.Env = dir, append(sandbox.Env(), "HOME="+dir, "LC_ALL=C.UTF-8", "ANSIBLE_SSH_CONTROL_PATH_DIR=/run/ansible",
			"ANSIBLE_HOST_KEY_CHECKING=false", "ANSIBLE_INJECT_FACT_VARS=false", "ANSIBLE_PIPELINING=true", "ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3")
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
}

// applyTwice runs the role, then the part of image-builder's sysprep that matters here.
func (n *node) applyTwice(play func(map[string]any) (string, error), variables map[string]any) {
	for _, changesNothing := range []bool{false, true} {
		if output, err := play(variables); err != nil || strings.Contains(output, "changed=0 ") != changesNothing {
			n.Fatalf("ansible-playbook: %v, with changed=0 wanted: %v\n%s", err, changesNothing, output)
		}
	}
	n.expect("patches left in cloud-init", n.run("dpkg --verify cloud-init; grep -rl Kubernetes /etc/cloud || true; find /"+cloudInitSource+" -name '*Kubernetes.py' -o -name feature_overrides.py"), "")
	n.expect("state baked into the image", n.run("ls -A /var/lib/bootseed"), "")
	n.run("cloud-init clean --logs; rm -rf /var/lib/cloud")
}

func TestImageBuilderRole(t *testing.T) {
	onEachBare(t, []guest{trixie}, func(n *node) {
		deb, downloads := fromMake(n, "BOOTSEED_DEB"), n.TempDir()
		sandbox.Command(n, "sh", "-ec", `cp "$1" "$2/b.deb"; cd "$2"; sha256sum b.deb >SHA256SUMS`, "-", deb, downloads)
		writeFile(n, filepath.Join(downloads, "ca.pem"), string(n.caPEM))
		serve(n.T, &http.Server{Handler: http.FileServer(http.Dir(downloads))}, listen(n.T, router, "8000"))
		const site = "http://" + router + ":8000/"
		good := map[string]any{
			"bootseed_package": site + "b.deb", "bootseed_checksums": site + "SHA256SUMS", "bootseed_ca_bundle": filepath.Join(downloads, "ca.pem"),
			"bootseed_config": map[string]any{"deadline": "3m", "no_proxy": []string{".internal"}},
		}
		play := n.startBuilder()
		expectFailure := func(change map[string]any, mention string) {
			variables := maps.Clone(good)
			maps.Copy(variables, change)
			output, err := play(variables)
			n.expect("the build failed", err != nil, true)
			n.expectIn("Ansible's output", output, mention)
		}

		expectFailure(map[string]any{"bootseed_checksums": ""}, "needs bootseed_sha256")
		expectFailure(map[string]any{"bootseed_sha256": strings.Repeat("0", 64)}, "which is not in bootseed_sha256")
		n.run("test ! -e /usr/bin/bootseed")
		n.applyTwice(play, good)
		n.expectIn("the settings", n.read(settingsFile), "deadline: 3m\n", "ca_bundle: /etc/bootseed/ca.pem\n")

		n.write("etc/cloud/cloud.cfg.d/zz.cfg", "datasource_list: [ NoCloud ]\n")
		expectFailure(map[string]any{"bootseed_package": deb}, "NoCloud, as /etc/cloud/cloud.cfg.d/zz.cfg decides")
		n.run("rm /etc/cloud/cloud.cfg.d/zz.cfg")

		n.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-node" })
		n.bootstrap()
		n.expectRan("a", "a")
	})
}

// No guest is of the Red Hat family, but Debian has rpm; and only forky has goss.
func TestRoleWithTheRPMAndGoss(t *testing.T) {
	if !slices.Contains(guests, forky) {
		t.Skip("part of make e2e-all")
	}
	onEachBare(t, []guest{forky.with("goss,rpm")}, func(n *node) {
		n.applyTwice(n.startBuilder(), map[string]any{"bootseed_is_deb": false})
		sandbox.Command(n, "cp", "-r", "../../image-builder/goss", filepath.Join(n.root, "srv"))
		n.write("srv/goss/goss.yaml", "file: {/etc/cloud: {exists: true}}\n") // for image-builder's own
		const goss = "runuser -u debian -- goss --gossfile /srv/goss/goss-with-bootseed.yaml validate"
		n.run(goss)

		n.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-node" })
		n.bootstrap()
		output, _ := n.try(goss)
		n.expectIn("goss on a booted node", output, "leftovers", "Failed: 2")
		n.run("rpm --erase bootseed; test -s /var/lib/bootseed/instances/i-node/payload")
		n.expect("what removal leaves", n.run("find /etc /usr -name '*bootseed*'; ss -Htln 'sport = 169'"), "")
	})
}

func TestDoctorAndCleanOnAnInstance(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.expectIn("doctor on the image", sandbox.Command(n, filepath.Join(n.root, "usr/bin/bootseed"), "doctor", "--root", n.root),
			"cloud-init "+n.guest.cloudInit, "errors: 0, warnings: 0")
		n.bootstrap()
		n.expectIn("doctor", n.run("bootseed doctor"), "certificate of "+apiHost(fakeaws.SecretsManager), "is gone, as it should be", "errors: 0, warnings: 0")
		expectDoctorFails := func(flags, mention string) {
			output, code := n.try("bootseed doctor " + flags)
			n.expect("exit code of doctor "+flags, code, 1)
			n.expectIn("doctor", output, mention)
		}
		n.cloud.SetPolicy(fakeaws.Call.IsDelete)
		expectDoctorFails("", "error    permission   access-denied")
		n.run("cloud-init clean --logs")
		expectDoctorFails("--root /", "run bootseed clean")
		n.run("bootseed clean --yes; bootseed status")
		n.expectIn("doctor", n.run("bootseed doctor --root /"), "errors: 0, warnings: 0")
	})
}

// What doctor calls an error really keeps a node from bootstrapping.
func TestDoctorAgreesWithABoot(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.launch(fakeaws.SecretsManager, "a")
		n.write("etc/cloud/cloud.cfg.d/99_zz_impatient.cfg", "datasource: {Ec2: {max_wait: 2, timeout: 2}}\n")
		for _, c := range []struct{ file, text string }{
			{"etc/cloud/cloud.cfg.d/zz.cfg", "datasource_list: [ None ]\n"},
			{"etc/systemd/system.conf.d/proxy.conf", "[Manager]\nDefaultEnvironment=http_proxy=http://" + router + ":9 no_proxy=localhost\n"},
		} {
			n.write(c.file, c.text)
			n.boot()
			n.expectRan("", "")
			output, code := n.try("bootseed doctor --root /")
			n.expect("exit code of doctor", code, 1)
			n.expectIn("doctor", output, c.file)
			n.run("rm /" + c.file)
		}
	})
}
