package sandbox

import (
	"net/netip"
	"net/url"
	"testing"

	"bootseed/internal/datasource/config"
)

// Nothing here opens a connection: the guard only reads settings.
func TestGuardRejectsWhatCouldLeaveLoopback(t *testing.T) {
	safe := config.Config{IMDSEndpoint: "http://127.0.0.1:1", AWS: config.AWS{Endpoint: "http://[::1]:1"}}
	if err := CheckLoopback(safe); err != nil {
		t.Fatal(err)
	}
	for name, edit := range map[string]func(*config.Config){
		"default IMDS":       func(c *config.Config) { c.IMDSEndpoint = "" },
		"default AWS":        func(c *config.Config) { c.AWS.Endpoint = "" },
		"name, system's DNS": func(c *config.Config) { c.AWS.SSMEndpoint = "https://store.test:443" },
		"outside proxy":      func(c *config.Config) { c.AWS.Proxy = &url.URL{Scheme: "http", Host: "proxy.test"} },
		"outside DNS":        func(c *config.Config) { c.AWS.DNSServers = []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:53")} },
	} {
		unsafe := safe
		if edit(&unsafe); CheckLoopback(unsafe) == nil {
			t.Errorf("%s passed", name)
		}
	}
}
