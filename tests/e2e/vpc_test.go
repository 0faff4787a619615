//go:build e2e

package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

// These addresses exist only on the bridge, inside the sandbox.
const (
	bridge      = "vpc0"
	router      = "10.0.0.1"
	leaseDNS    = "10.0.0.2"
	apiAddress  = "10.0.0.3"
	imdsAddress = "169.254.169.254"
	vpcResolver = "169.254.169.253"
)

// startVPC gives the sandbox DHCP, DNS, IMDS, and the AWS APIs under their
// real host names. It returns the certificate that a guest must trust.
func startVPC(t *testing.T, cloud *fakeaws.Cloud) (caPEM []byte) {
	if !sandbox.Inside() {
		t.Fatal("the VPC uses real cloud addresses, so it runs only in a sandbox")
	}
	sandbox.Command(t, "ip", "link", "add", bridge, "address", "02:00:00:00:00:01", "type", "bridge")
	for _, address := range []string{router + "/24", leaseDNS, apiAddress, imdsAddress, vpcResolver} {
		sandbox.Command(t, "ip", "address", "add", address, "dev", bridge)
	}
	sandbox.Command(t, "ip", "link", "set", bridge, "up")

	instance := cloud.Instance()
	args := []string{
		"--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--no-ping", "--local=/#/",
		"--interface=" + bridge, "--bind-interfaces", "--dhcp-authoritative", "--dhcp-ignore-clid",
		"--dhcp-leasefile=" + filepath.Join(t.TempDir(), "leases"), "--dhcp-range=10.0.0.0,static,1h",
		"--dhcp-host=" + instance.MAC + "," + instance.IP,
		"--dhcp-option=option:router," + router, "--dhcp-option=option:dns-server," + leaseDNS,
	}
	var hosts []string
	for _, service := range []string{fakeaws.SecretsManager, fakeaws.SSM, fakeaws.EC2} {
		hosts = append(hosts, apiHost(service))
		args = append(args, "--host-record="+apiHost(service)+","+apiAddress)
	}
	dnsmasq := exec.Command("dnsmasq", args...)
	if err := dnsmasq.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dnsmasq.Process.Kill(); _ = dnsmasq.Wait() })

	certificate, caPEM := sandbox.Certificate(t, time.Now().Add(-time.Hour), hosts...)
	serve(t, listen(t, imdsAddress+":80"), cloud.ServeIMDS)
	serve(t, tls.NewListener(listen(t, apiAddress+":443"), &tls.Config{Certificates: []tls.Certificate{certificate}}), cloud.ServeAPI)
	return caPEM
}

func apiHost(service string) string { return service + ".eu-west-1.amazonaws.com" }

// blackHole makes the VPC drop all packets to one of its addresses.
func blackHole(t *testing.T, address string) (restore func()) {
	sandbox.Command(t, "ip", "address", "delete", address+"/32", "dev", bridge)
	return func() { sandbox.Command(t, "ip", "address", "add", address, "dev", bridge) }
}

func listen(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func serve(t *testing.T, listener net.Listener, handler http.HandlerFunc) {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
}
