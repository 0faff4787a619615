package daemon_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

func TestProtocol(t *testing.T) {
	m := parallel(t)
	m.bootstrap()
	token := []string{cloudinit.TokenHeader, m.token()}
	lifetime := func(seconds string) []string { return []string{cloudinit.LifetimeHeader, seconds} }
	for _, c := range []struct {
		request string
		headers []string
		code    int
		body    string
	}{
		{"PUT /latest/api/token", nil, 400, "ttl-seconds"},
		{"PUT /latest/api/token", lifetime("0"), 400, "1 to 21600"},
		{"PUT /latest/api/token", lifetime("21601"), 400, "1 to 21600"},
		{"GET /latest/api/token", lifetime("60"), 405, "PUT"},
		{"GET /latest/user-data", nil, 401, "PUT /latest/api/token"},
		{"GET /latest/user-data", []string{cloudinit.TokenHeader, "guess"}, 401, ""},
		{"POST /latest/user-data", token, 405, ""},
		{"GET /latest/", token, 200, "user-data"},
		{"GET /latest/meta-data", token, 200, "placement/"},
		{"GET /2009-04-04/meta-data/instance-id", token, 200, "i-0123456789abcdef0"},
		{"GET /2099-01-01/meta-data/placement/region/", token, 200, "eu-west-1"},
		{"GET /latest/meta-data/public-keys/", token, 200, "0=example-key"},
		{"GET /latest/meta-data/public-keys/0/", token, 200, "openssh-key"},
		{"GET /latest/dynamic/instance-identity", token, 200, "document"},
		{"GET /latest/meta-data/nothing", token, 404, ""},
		{"GET /other/user-data", token, 404, "/status"},
		{"GET /latest/meta-data/iam/security-credentials/", token, 404, ""},
		{"GET /latest/meta-data/iam/info/../security-credentials/" + role, token, 404, ""},
		{"GET /latest/meta-data/identity-credentials/ec2/security-credentials/ec2-instance", token, 404, ""},
		{"GET /healthz", nil, 200, "ok"},
		{"GET /status", []string{"Host", "localhost:169"}, 200, `"state": "ready"`},
		{"GET /status", []string{"Host", "[::1]"}, 200, `"warnings": []`},
		{"POST /status", nil, 405, ""},
		{"GET /status", []string{"Host", "localhost.rebound.test"}, 403, "Host"},
		{"GET /latest/user-data", append([]string{"Host", "10.0.0.10:169"}, token...), 403, "Host"},
		{"GET /metrics", []string{"Forwarded", "for=10.0.0.20"}, 403, "forwarded"},
		{"GET /latest/user-data", append([]string{"X-Forwarded-For", ""}, token...), 403, "forwarded"},
		{"PUT /latest/api/token", append([]string{"X-Forwarded-For", "127.0.0.1"}, lifetime("60")...), 403, "forwarded"},
		{"GET /metrics", nil, 200, `bootseed_refused_total{reason="forwarded"} 3`},
	} {
		method, route, _ := strings.Cut(c.request, " ")
		code, body := m.do(method, route, c.headers...)
		m.expect(c.request, code, c.code)
		m.expectIn(c.request, body, c.body)
		m.expectNoSecret(c.request, body)
	}
}

func TestTokenExpires(t *testing.T) {
	m := parallel(t)
	m.boot()
	_, token := m.do(http.MethodPut, "/latest/api/token", cloudinit.LifetimeHeader, "1")
	sandbox.Await(t, "the token to expire", func() bool {
		code, _ := m.get("/latest/meta-data/mac", cloudinit.TokenHeader, token)
		return code == http.StatusUnauthorized
	})
}

func TestRoleCredentialsAreNeitherListedNorSaved(t *testing.T) {
	m := parallel(t)
	m.bootstrap()
	result := m.crawl()
	m.expectIn("iam/info", result.Leaves["meta-data/iam/info"], role)
	for path, body := range result.Leaves {
		m.expect(path+" is a credential", strings.Contains(path, "security-credentials"), false)
		m.expectNoSecret(path, body)
	}
	saved := m.read(m.stateFile("machine"))
	m.expectIn("the saved meta-data", saved, base64.StdEncoding.EncodeToString([]byte(m.cloud.Instance().ID)))
	m.expect("credentials saved", strings.Contains(saved, "security-credentials"), false)
}

func TestEachTokenHasItsOwnFreshSnapshot(t *testing.T) {
	const hotplugged = "network/interfaces/macs/02:00:00:00:00:99/device-number"
	m := parallel(t)
	m.cloud.Change(func(i *fakeaws.Instance) {
		i.MetaData = map[string]string{hotplugged: "1", "listed-but-absent": "", "tags/instance/a=b+c@d:e": "odd"}
	})
	m.fail(named("meta-data/listed-but-absent"), http.NotFound)
	m.boot()
	leaves := m.crawl().Leaves // it would fail on a listed key that answers 404
	m.expect("second NIC", leaves["meta-data/"+hotplugged], "1")
	early := m.token()

	m.cloud.Change(func(i *fakeaws.Instance) { i.MetaData = nil })
	m.expect("second NIC after unplugging", m.crawl().Leaves["meta-data/"+hotplugged], "")

	m.fail(isIMDS, fakeaws.Respond(http.StatusForbidden, ""))
	_, body := m.get("/latest/meta-data/"+hotplugged, cloudinit.TokenHeader, early)
	m.expect("what the early token reads, with IMDS gone", body, "1")
	m.expectServed("")
	m.expectWarning("HTTP 403")

	m.cloud.Intercept(nil)
	m.expectServed("")
	m.expect("warnings once IMDS is back", len(m.status().Warnings), 0)
}

func TestCloudInitGetsNoMetaDataWithoutUserData(t *testing.T) {
	for name, data := range map[string][]byte{"payload": []byte(payload), "none": nil} {
		t.Run(name, func(t *testing.T) {
			m := parallel(t)
			m.cloud.SetUserData(data)
			m.boot()
			m.expectServed(string(data)) // an earlier crawl must not vouch for this one
			token := m.token()
			list := func(route string, headers ...string) int {
				code, _ := m.get(route, append(headers, cloudinit.TokenHeader, token)...)
				return code
			}
			m.do(http.MethodHead, "/2021-03-23/user-data", cloudinit.TokenHeader, token)
			m.expect("cloud-init's listing", list("/2021-03-23/meta-data/"), http.StatusConflict)
			m.expect("the listing by User-Agent", list("/latest/meta-data/", "User-Agent", "Cloud-Init/25.1.4"), http.StatusConflict)
			m.expect("the version probe", list("/2021-03-23/meta-data/instance-id"), http.StatusOK)
			m.expect("a person's listing", list("/latest/meta-data/"), http.StatusOK)
			list("/2021-03-23/user-data")
			m.expect("the listing after user-data", list("/2021-03-23/meta-data/"), http.StatusOK)
		})
	}
}

func TestRestartInMidCrawlNeverMixesTwoChoices(t *testing.T) {
	crawlAcrossRestart := func(m *machine, meanwhile func()) (cloudinit.Result, error) {
		m.boot()
		// The new daemon has a new port, so a relay stands in for the fixed one.
		relay := httptest.NewServer(&httputil.ReverseProxy{Transport: &http.Transport{}, Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(m.base, "http://")
		}})
		defer relay.Close()
		return cloudinit.Crawler{Base: relay.URL, Before: func(path string) {
			if path == "meta-data/ami-id" {
				m.stop()
				meanwhile()
				m.restart()
			}
		}}.Crawl(m.Context())
	}
	corrupt := func(m *machine) { m.cloud.Put(fakeaws.SecretsManager, firstChunk, []byte("junk")) }
	mend := func(m *machine) { launchOneChunk(m, fakeaws.SecretsManager) }

	for name, c := range map[string]struct {
		before, after func(*machine)
		suffix        string
	}{"rescue, then success": {corrupt, mend, "-rescue"}, "success, then rescue": {mend, corrupt, ""}} {
		for _, diskWorks := range []bool{true, false} {
			t.Run(fmt.Sprint(name, "/disk works: ", diskWorks), func(t *testing.T) {
				m := parallel(t)
				if !diskWorks {
					m.write("state", "not a directory")
				}
				mend(m)
				c.before(m)
				result, err := crawlAcrossRestart(m, func() { c.after(m) })
				if diskWorks {
					m.expect("instance ID", result.InstanceID(), m.cloud.Instance().ID+c.suffix)
				} else {
					m.expectIn("the crawl's error", fmt.Sprint(err), "HTTP 409")
				}
			})
		}
	}
}

func TestShutdownDropsAHeldRequestAndServesNoRescue(t *testing.T) {
	m := parallel(t)
	m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 1)
	m.cloud.SetPolicy(func(fakeaws.Call) bool { return false })
	m.boot()
	answered := make(chan int)
	go func(base string) {
		code, _, _ := cloudinit.Do(t.Context(), http.MethodPut, base+"/latest/api/token", cloudinit.LifetimeHeader, "60")
		answered <- code
	}(m.base)
	m.await("some retries", func(s status.Status) bool { return s.Retries["access-denied"] >= 3 })
	m.stop()
	m.expect("status code, 0 for none", <-answered, 0)

	m.cloud.SetPolicy(fakeaws.NodeRole)
	m.restart()
	m.expectServed(payload)
}
