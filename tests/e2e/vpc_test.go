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
	"sync/atomic"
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

	secondMAC, secondIP = "02:00:00:00:00:11", "10.0.0.11"
)

// vpc is DHCP, DNS, IMDS, and the AWS APIs under their real host names.
type vpc struct {
	cloud *fakeaws.Cloud
	caPEM []byte // what a guest must trust

	api       atomic.Pointer[http.Handler] // if set, it answers in place of cloud
	apiTLS    *tls.Config
	onConnect atomic.Pointer[func()] // called for each connection to the API
	stopDNS   func()
}

func newVPC(t *testing.T) *vpc {
	if !sandbox.Inside() {
		t.Fatal("the VPC uses real cloud addresses, so it runs only in a sandbox")
	}
	// A writable sysfs would start the guest's udev on this machine's devices.
	sandbox.Command(t, "sh", "-ec", `mount -t tmpfs tmpfs /run
		umount --recursive --lazy /sys; mount -t sysfs -o ro sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup`)
	sandbox.Command(t, "ip", "link", "add", bridge, "address", "02:00:00:00:00:01", "type", "bridge")
	for _, address := range []string{router + "/24", leaseDNS, apiAddress, imdsAddress, vpcResolver} {
		sandbox.Command(t, "ip", "address", "add", address, "dev", bridge)
	}
	sandbox.Command(t, "ip", "link", "set", bridge, "up")

	certificate, caPEM := sandbox.Certificate(t, time.Now().Add(-time.Hour), apiHosts()...)
	v := &vpc{cloud: fakeaws.New(), caPEM: caPEM, apiTLS: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	instance := v.cloud.Instance()
	v.startDNS(t, apiAddress, "--dhcp-ignore-clid", "--dhcp-range=10.0.0.0,static,1h",
		"--dhcp-host="+instance.MAC+","+instance.IP, "--dhcp-host="+secondMAC+","+secondIP,
		"--dhcp-option=option:router,"+router, "--dhcp-option=option:dns-server,"+leaseDNS)
	v.serveIMDS(t, imdsAddress)
	v.serveAPI(t, apiAddress)
	return v
}

// startDNS runs dnsmasq, which is the DHCP server too.
func (v *vpc) startDNS(t *testing.T, apiAt string, args ...string) {
	args = append(args, "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--no-ping", "--local=/#/",
		"--interface="+bridge, "--bind-interfaces", "--dhcp-authoritative", "--dhcp-leasefile="+filepath.Join(t.TempDir(), "leases"))
	for _, host := range apiHosts() {
		args = append(args, "--host-record="+host+","+apiAt)
	}
	v.stopDNS = sandbox.Background(t, exec.Command("dnsmasq", args...))
}

// makeIPv6Only takes away all of IPv4, DHCP included.
func (v *vpc) makeIPv6Only(t *testing.T) {
	const subnet, imds, resolver = "2001:db8::", "fd00:ec2::254", "fd00:ec2::253"
	v.stopDNS()
	sandbox.Command(t, "ip", "-4", "address", "flush", "dev", bridge)
	for _, address := range []string{"fe80::1/64", subnet + "1/64", subnet + "3/128", imds + "/128", resolver + "/128"} {
		sandbox.Command(t, "ip", "address", "add", address, "dev", bridge, "nodad")
	}
	// A link-local source, which is all that cloud-init's local stage has, reaches only IMDS.
	for _, address := range []string{subnet + "3", resolver} {
		sandbox.Command(t, "ip", "-6", "rule", "add", "from", address, "to", "fe80::/10", "blackhole")
	}
	v.startDNS(t, subnet+"3", "--enable-ra", "--dhcp-range="+subnet+"10,"+subnet+"ff,64,1h", "--dhcp-option=option6:dns-server,["+resolver+"]")
	v.serveIMDS(t, imds)
	v.serveAPI(t, subnet+"3")
	v.cloud.Change(func(i *fakeaws.Instance) { i.IP, i.IPv6 = "", subnet+"10" })
}

func (v *vpc) serveIMDS(t *testing.T, address string) {
	server := &http.Server{Handler: http.HandlerFunc(v.cloud.ServeIMDS)}
	server.SetKeepAlivesEnabled(false) // the costlier case, in time and in packets
	serve(t, server, listen(t, address, "80"))
}

func (v *vpc) serveAPI(t *testing.T, address string) {
	serve(t, &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if other := v.api.Load(); other != nil {
				(*other).ServeHTTP(w, r)
			} else {
				v.cloud.ServeAPI(w, r)
			}
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if notify := v.onConnect.Load(); notify != nil && state == http.StateNew {
				(*notify)()
			}
		},
	}, tls.NewListener(listen(t, address, "443"), v.apiTLS))
}

func apiHost(service string) string { return service + ".eu-west-1.amazonaws.com" }

func apiHosts() []string {
	return []string{apiHost(fakeaws.SecretsManager), apiHost(fakeaws.SSM), apiHost(fakeaws.EC2)}
}

// blackHole makes the VPC drop all packets to one of its addresses.
func blackHole(t *testing.T, address string) (restore func()) {
	sandbox.Command(t, "ip", "address", "delete", address+"/32", "dev", bridge)
	return func() { sandbox.Command(t, "ip", "address", "add", address, "dev", bridge) }
}

func listen(t *testing.T, address, port string) net.Listener {
	listener, err := net.Listen("tcp", net.JoinHostPort(address, port))
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func serve(t *testing.T, server *http.Server, listener net.Listener) {
	server.ErrorLog = log.New(io.Discard, "", 0)
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
}
