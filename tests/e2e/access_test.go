//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

const (
	asNobody     = "setpriv --reuid=nobody --regid=nogroup --clear-groups "
	newToken     = "curl -fsS -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' 127.0.0.1:169/latest/api/token"
	curlForCode  = "curl -s -o /dev/null -w '%{http_code}' "
	inPodsCgroup = "systemd-run --quiet --scope --slice=kubepods.slice "
)

func TestWhoMayRead(t *testing.T) {
	onEach(t, guests, func(n *node) {
		// Someone has hardened cloud-init's units, which gives them a mount namespace.
		for _, unit := range []string{"cloud-init-local", "cloud-init-main"} {
			n.write("etc/systemd/system/"+unit+".service.d/harden.conf", "[Service]\nProtectKernelModules=yes\n")
		}
		expectSameNode := n.bootstrap()
		withToken := "-H 'X-aws-ec2-metadata-token: " + n.run(newToken) + "' "
		for caller, want := range map[string]string{
			"":                                    "200",
			"runuser -u debian -- sudo ":          "200",
			"systemd-run --quiet --pipe --wait ":  "200",
			asNobody:                              "403",
			asNobody + "unshare --map-root-user ": "403",
			"unshare --mount ":                    "403",
			inPodsCgroup:                          "403",
			inPodsCgroup + "unshare -mpfiuC --mount-proc ": "403",
		} {
			n.expect(caller+"reads user-data", n.run(caller+curlForCode+withToken+"127.0.0.1:169/latest/user-data"), want)
			n.expect(caller+"asks for a token", n.run(caller+curlForCode+"-X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 1' 127.0.0.1:169/latest/api/token"), want)
			for _, route := range []string{"/status", "/healthz", "/metrics"} {
				n.expect(caller+"reads "+route, n.run(caller+curlForCode+"127.0.0.1:169"+route), "200")
			}
		}
		n.expect("role credentials", n.run(curlForCode+withToken+"127.0.0.1:169/latest/meta-data/iam/security-credentials/"+n.cloud.Instance().Role), "404")

		// kube-proxy sets route_localnet, and then a neighbour can reach 127.0.0.1.
		n.run("echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet")
		n.expect("a neighbour reads /status", sandbox.Command(n, "sh", "-ec", `ip netns add neighbour
			ip link add port1 type veth peer name eth0 netns neighbour; ip link set port1 master `+bridge+` up
			ip netns exec neighbour sh -ec 'ip address add 10.0.0.20/24 dev eth0; ip link set eth0 up
				echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip route add 127.0.0.1 via 10.0.0.10'
			ip netns exec neighbour `+curlForCode+"--max-time 20 127.0.0.1:169/status"), "403")

		// Without its cache, cloud-init run by hand has to crawl again.
		n.run("cd /var/lib/cloud/instance; rm obj.pkl user-data.txt; runuser -u debian -- sudo cloud-init init")
		n.expect("user-data read by hand", n.userData(), string(payload(fakeaws.SecretsManager, "a")))
		expectSameNode()
	})
}

func TestCanaryStaysPrivate(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.bootstrap()
		const search = "grep -rlas -D skip -e " + canary + " /etc /var/lib /var/log /var/tmp /run /tmp /home | sort"
		n.expectIn("root's search", n.run(search), "/etc/kubernetes/pki/ca.key")
		n.expect("files with the canary that anyone can read", n.run(asNobody+search), "")
		for what, text := range map[string]string{
			"the console": n.console(),
			"the logs":    n.run("journalctl --all -o verbose; cat /var/log/cloud-init*.log"),
			"the status":  n.run("bootseed status; systemctl status bootseed; curl -fsS 127.0.0.1:169/status 127.0.0.1:169/metrics"),
		} {
			n.expectIn(what, text, "bootseed")
			n.expect("canary in "+what, strings.Contains(text, canary), false)
		}
		// The saved payload is base64, which the search would miss.
		n.expect("state that others may open", n.run("find /var/lib/bootseed -perm /077"), "")
	})
}

// hog holds as many half-sent requests as it can, and replaces those that are closed.
const hog = `import select, socket, time
held = []
while True:
    while len(held) < 900:
        held.append(socket.create_connection(("127.0.0.1", 169)))
        held[-1].send(b"GET /status HTTP/1.1\r\n")
    for closed in select.select(held, [], [], 1)[0]:
        held.remove(closed)
        closed.close()
    time.sleep(0.2)
`

func TestAnotherUserCannotStarveCloudInit(t *testing.T) {
	onEach(t, []guest{trixie}, func(n *node) {
		// With this few descriptors, the hog would use them all if it were let.
		n.write("etc/systemd/system/bootseed.service.d/few.conf", "[Service]\nLimitNOFILE=512\n")
		n.runEarly("nobody", hog)
		n.bootstrap()
		n.expectRan("a", "a")
		n.run("systemctl is-active early.service")
		n.expectIn("the journal", n.run("journalctl -b -u bootseed"), "too many connections from uid 65534")
	})
}
