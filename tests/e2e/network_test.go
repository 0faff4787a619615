//go:build e2e

package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/tests/sandbox"
)

func TestFallbackWhenOnlyTheLeasesDNSWorks(t *testing.T) {
	onEach(t, guests, func(n *node) {
		blackHole(n.T, vpcResolver)
		n.launch(fakeaws.SecretsManager, "a")
		n.boot()
		n.expectBootByFallback()
		n.expectIn("the console", n.console(), "bootseed[PID]: refused cloud-init's local stage", "dns-failed: cannot resolve "+apiHost(fakeaws.SecretsManager))
		n.expectRan("a", "a")
		n.awaitSecretsGone()

		// A reboot needs no DNS, so it must not take the fallback.
		expectSameNode := n.remember()
		n.boot()
		n.expectCleanBoot()
		expectSameNode()
	})
}

// mitmproxy inspects TLS, and signs with an authority of its own.
func TestStoreOnlyThroughAProxyWithAPrivateCA(t *testing.T) {
	onEach(t, guests, func(n *node) {
		const proxy = router + ":3128"
		dir := n.TempDir()
		blackHole(n.T, apiAddress)
		n.serveAPI(n.T, "127.0.0.1")
		writeFile(n, filepath.Join(dir, "hosts"), "127.0.0.1 localhost "+strings.Join(apiHosts(), " ")+"\n")
		writeFile(n, filepath.Join(dir, "aws.pem"), string(n.caPEM))
		sandbox.Command(n, "mount", "--bind", filepath.Join(dir, "hosts"), "/etc/hosts")
		sandbox.Background(n, exec.Command("mitmdump", "--quiet", "--listen-host", router, "--listen-port", "3128", "--proxyauth", "node:p@ss",
			"--set", "confdir="+dir, "--set", "ssl_verify_upstream_trusted_ca="+filepath.Join(dir, "aws.pem")))
		sandbox.Await(n, "the proxy", func() bool {
			conn, err := net.Dial("tcp", proxy)
			return err == nil && conn.Close() == nil
		})
		authority, _ := os.ReadFile(filepath.Join(dir, "mitmproxy-ca-cert.pem"))
		n.write("etc/bootseed/proxy.pem", string(authority))
		n.launch(fakeaws.SecretsManager, "a")

		const settings = "proxy: http://node:p%40ss@" + proxy + "\n"
		n.write(settingsFile, settings+"deadline: 3s\n")
		n.boot()
		n.expectRescue(fault.TLSFailed, "through the proxy "+proxy, "ca_bundle")

		n.write(settingsFile, settings+"ca_bundle: /etc/bootseed/proxy.pem\n")
		n.boot()
		n.expectCleanBoot()
		n.expectRan("a", "a")
		n.awaitSecretsGone()
	})
}

func TestIPv6OnlySubnet(t *testing.T) {
	onEach(t, []guest{trixie}, func(n *node) {
		n.makeIPv6Only(n.T)
		n.write(containerNetwork, "[Match]\nName=eth0\n[Network]\nDHCP=yes\nIPv6AcceptRA=yes\n")
		n.launch(fakeaws.SecretsManager, "a")
		n.boot()
		n.expectBootByFallback()
		n.expectRan("a", "a")
		n.expect("IPv4 addresses", n.run("ip -4 -brief address show eth0"), "")
		n.awaitSecretsGone()

		expectSameNode := n.remember()
		n.boot()
		n.expectRan("a a", "a")
		expectSameNode()
	})
}
