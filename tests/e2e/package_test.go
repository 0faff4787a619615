//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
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
		n.expect("what removal leaves", n.run("find /etc /usr -name '*bootseed*'; pgrep bootseed || true; ss -Htln 'sport = 169'"), "")
		n.boot()
		n.expectIn("cloud-init status", n.run("cloud-init status"), "status: done")
		expectSameNode()
		n.run("dpkg -P bootseed; test ! -e /var/lib/bootseed")
	})
}

func TestUpgradeOnALiveNode(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.write(settingsFile, "deadline: 3m\n")
		expectSameNode := n.bootstrap()
		const mainPID = "systemctl show --value -p MainPID bootseed"
		before := n.run(newToken + " >/dev/null; " + mainPID)
		n.run(`cd /root; dpkg-deb -R bootseed.deb next; sed -i 's/^Version: .*/&+1/' next/DEBIAN/control
			dpkg-deb -Znone -b next next.deb; dpkg -i next.deb`)
		n.expect("the old daemon still runs", n.run(mainPID) == before, false)
		n.expect("settings", n.read(settingsFile), "deadline: 3m\n")
		n.run(newToken)
		n.expect("served from", n.status().ServedFrom, status.FromState)
		n.boot()
		n.expectCleanBoot()
		expectSameNode()
	})
}

func TestUnitsPassSystemdsOwnChecks(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.boot()
		// The guests have no man program to check Documentation= with.
		n.expect("systemd-analyze verify", n.run("systemd-analyze verify --man=no bootseed.socket bootseed.service"), "")
		report := lastLines(n.run("systemd-analyze security --no-pager bootseed.service"), 1)
		score, err := strconv.ParseFloat(regexp.MustCompile(`\d+\.\d`).FindString(report), 64)
		if n.Log(report); err != nil || score > 2.0 {
			n.Error("want an exposure of 2.0 at most")
		}
	})
}

// No guest has systemd 219, so this boots with only what 219 would read.
func TestUnitsWorkWithoutTheNewerDirectives(t *testing.T) {
	knownTo219 := strings.Fields(`Description Documentation DefaultDependencies Requires After Before Conflicts RequiresMountsFor
		ListenStream Type ExecStart StandardOutput StandardError Restart RestartSec StartLimitInterval LimitCORE LimitNOFILE UMask
		CapabilityBoundingSet NoNewPrivileges ProtectSystem ProtectHome PrivateDevices RestrictAddressFamilies
		SystemCallArchitectures SystemCallErrorNumber SystemCallFilter`)
	onEach(t, []guest{bookworm}, func(n *node) {
		for _, unit := range []string{"usr/lib/systemd/system/bootseed.service", "usr/lib/systemd/system/bootseed.socket"} {
			old, newer, _ := strings.Cut(n.read(unit), "# Later releases add")
			for _, setting := range regexp.MustCompile(`(?m)^(\w+)=(.*)`).FindAllStringSubmatch(old, -1) {
				if !slices.Contains(knownTo219, setting[1]) || setting[2] == "strict" || strings.Contains(setting[2], "@") {
					n.Errorf("systemd 219 would skip %s", setting[0])
				}
			}
			n.expect("an allow list of system calls", regexp.MustCompile(`(?m)^SystemCallFilter=[^~]`).MatchString(old+newer), false)
			n.write(unit, old)
		}
		n.bootstrap()
		n.expectRan("a", "a")
		n.expectIn("the console", n.console(), "bootseed[PID]: ready:")
	})
}
