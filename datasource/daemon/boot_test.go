package daemon_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
	"bootseed/internal/tests/sandbox"
)

var stores = []string{fakeaws.SecretsManager, fakeaws.SSM}

func TestCAPAStubIsResolvedAndItsChunksDeleted(t *testing.T) {
	for _, service := range stores {
		t.Run(service, func(t *testing.T) {
			m := parallel(t)
			m.cloud.LaunchWithCAPA(service, []byte(payload), 3)
			// No read is answered until all three are waiting, so serial reads would hang.
			var arrived atomic.Int32
			together := make(chan struct{})
			m.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
				if call.IsRead() {
					if arrived.Add(1) == 3 {
						close(together)
					}
					<-together
				}
				return nil
			})
			m.boot()
			s := m.await("ready", func(s status.Status) bool { return s.State == status.Ready })
			m.expect("secrets before any token", len(m.cloud.SecretNames()), 3)
			m.expect("pending deletes", s.PendingDeletes, 3)
			m.expect("source", s.Source, userdata.SourceCAPA)
			m.expect("retries", len(s.Retries), 0)

			m.expectServed(payload)
			m.awaitSecretsGone()
			m.expect("calls", len(m.cloud.TakeAPICalls()), 6)
			_ = filepath.WalkDir(m.path("state"), func(path string, entry fs.DirEntry, err error) error {
				info, _ := entry.Info()
				m.expect("what others may do with "+path, info.Mode().Perm()&0o077, fs.FileMode(0))
				return err
			})
		})
	}
}

func TestOtherUserDataPassesThrough(t *testing.T) {
	for name, data := range map[string][]byte{
		"cloud-config": []byte("\ufeff#cloud-config\r\nruncmd: [true]\r\n"),
		"gzip":         fakeaws.Gzip([]byte("#!/bin/sh\n")),
		"binary":       {0, 1, 2, 0xff},
		"empty":        {},
		"none":         nil,
	} {
		t.Run(name, func(t *testing.T) {
			m := parallel(t)
			m.cloud.Change(func(i *fakeaws.Instance) { i.UserData, i.Role = data, "" })
			m.boot()
			got := m.crawl().UserData
			m.expect("user-data", string(got), string(data))
			m.expect("404", got == nil, data == nil)
			m.expect("source", m.status().Source, userdata.SourcePassthrough)
			m.expectNoAPICalls()
		})
	}
}

func TestIMDSErrorNeverBecomesNoUserData(t *testing.T) {
	m := parallel(t)
	m.cloud.SetUserData([]byte(payload))
	failures := []http.HandlerFunc{fakeaws.Respond(500, ""), fakeaws.Drop, fakeaws.Respond(401, ""), fakeaws.Respond(403, "")}
	var reads, tokens atomic.Int32
	m.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
		if call.Name == "user-data" {
			if n := int(reads.Add(1)); n <= len(failures) {
				return failures[n-1]
			}
		} else if call.Name == "api/token" && tokens.Add(1) == 2 {
			return http.NotFound // the SDK reports this much as it would a missing user-data
		}
		return nil
	})
	m.boot()
	m.expectServed(payload)
	m.expect("token requests after the 401", tokens.Load() > 2, true)
}

func TestPointer(t *testing.T) {
	m := parallel(t)
	const arn = "arn:aws:secretsmanager:us-east-2:210987654321:secret:shared-AbCdEf"
	const script = "#!/bin/sh\necho second\n"
	m.cloud.SetPolicy(func(fakeaws.Call) bool { return true })
	m.cloud.Put(fakeaws.SecretsManager, arn, []byte(payload))
	m.cloud.Put(fakeaws.SSM, "/once", base64.StdEncoding.AppendEncode(nil, fakeaws.Gzip([]byte(script))))
	m.cloud.SetUserData(fmt.Appendf(nil, `#bootseed
parts:
  - {from: "secretsmanager:%s", sha256: %x}
  - {from: "ssm:/once", delete: true}
require_tags: ["kubernetes.io/cluster/*"]
`, arn, sha256.Sum256([]byte(payload))))
	m.boot()

	m.await("the wait for tags", func(s status.Status) bool { return s.Error != nil && s.Error.Code == fault.TagsMissing })
	m.expect("payload saved before the tags came", m.read(m.stateFile("payload")), "")
	m.cloud.Change(func(i *fakeaws.Instance) { i.TagKeys = []string{"Name", "kubernetes.io/cluster/prod"} })
	served := strings.ReplaceAll(string(m.crawl().UserData), "\n", "")
	m.expectIn("user-data", served, base64.StdEncoding.EncodeToString([]byte(payload)), base64.StdEncoding.EncodeToString([]byte(script)))
	s := m.await("the deletion", func(s status.Status) bool { return s.PendingDeletes == 0 })
	m.expect("source", s.Source, userdata.SourcePointer)
	m.expect("secrets left", strings.Join(m.cloud.SecretNames(), " "), arn)
}

func TestIMDSTagsSpareTheAPICall(t *testing.T) {
	m := parallel(t)
	m.cloud.SetPolicy(fakeaws.Call.IsRead)
	m.cloud.Put(fakeaws.SSM, "/node", []byte(payload))
	m.cloud.Change(func(i *fakeaws.Instance) {
		i.UserData = []byte("#bootseed\nparts: [{from: 'ssm:/node'}]\nrequire_tags: [team]\n")
		i.MetaData = map[string]string{"tags/instance/team": "a"}
	})
	m.boot()
	m.expectServed(payload)
	m.expect("calls", len(m.cloud.TakeAPICalls()), 1)
}

func TestWhatTimeMendsIsRetried(t *testing.T) {
	for _, service := range stores {
		t.Run(service, func(t *testing.T) {
			m := parallel(t)
			stub := m.cloud.LaunchWithCAPA(service, []byte(payload), 5)
			once := map[string]http.HandlerFunc{
				"api/token":       fakeaws.Drop,
				"meta-data/mac":   fakeaws.Respond(503, ""),
				stub.ChunkName(0): fakeaws.APIError(400, "AccessDeniedException", ""),
				stub.ChunkName(1): fakeaws.APIError(400, "ThrottlingException", ""),
				stub.ChunkName(2): fakeaws.APIError(400, "ResourceNotFoundException", ""),
				stub.ChunkName(3): fakeaws.Respond(502, "<html>"),
				stub.ChunkName(4): fakeaws.Drop,
			}
			var used sync.Map
			var roleListings atomic.Int32
			m.cloud.Intercept(func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
				// Twice, since the fetch ahead of time reports nothing.
				if call.Name == "meta-data/iam/security-credentials/" && roleListings.Add(1) <= 2 {
					return http.NotFound
				} else if _, again := used.LoadOrStore(call.Name, true); again {
					return nil
				}
				return once[call.Name]
			})
			m.boot()
			m.expectServed(payload)
			m.expect("error once ready", m.status().Error, (*fault.Fault)(nil))
			_, metrics := m.get("/metrics")
			for _, code := range []fault.Code{fault.AccessDenied, fault.Throttled, fault.SecretNotFound, fault.StoreError, fault.EndpointUnreachable} {
				m.expectIn("the metrics", metrics, fmt.Sprintf("bootseed_retries_total{code=%q} 1\n", code))
			}
			// Once, or twice if a chunk's read got to IMDS ahead of the early fetch.
			roleRetries := min(max(m.status().Retries[fault.NoInstanceRole], 1), 2)
			m.expectIn("the metrics", metrics, fmt.Sprintf("bootseed_retries_total{code=%q} %d\n", fault.NoInstanceRole, roleRetries))
		})
	}
}

func TestEndpointChoice(t *testing.T) {
	listenAgain := func(m *machine) string {
		server := httptest.NewServer(http.HandlerFunc(m.cloud.ServeAPI))
		m.Cleanup(server.Close)
		return server.URL
	}
	expectOnly := func(m *machine, endpoint string) {
		m.boot()
		m.expectServed(payload)
		m.awaitSecretsGone()
		for _, call := range m.cloud.TakeAPICalls() {
			m.expect("host", "http://"+call.Host, endpoint)
		}
	}
	t.Run("the setting beats the stub's", func(t *testing.T) {
		m := parallel(t)
		stub := m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 1)
		stub.Endpoint = listenAgain(m)
		m.cloud.SetUserData(stub.UserData())
		m.settings.AWS.FIPS, m.settings.AWS.DualStack = true, true
		expectOnly(m, m.settings.AWS.Endpoint)
	})
	t.Run("a service's own beats the general one", func(t *testing.T) {
		m := parallel(t)
		m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 1)
		m.settings.AWS.SecretsManagerEndpoint = listenAgain(m)
		expectOnly(m, m.settings.AWS.SecretsManagerEndpoint)
	})
	for name, c := range map[string]struct {
		host    string
		noProxy []string
		proxied bool
	}{
		"a proxy carries AWS calls and never IMDS's": {"api.test", []string{"other.test"}, true},
		"no_proxy exempts a domain":                  {"api.vpce.test", []string{".vpce.test"}, false},
		"loopback needs no exemption":                {"127.0.0.1", nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := parallel(t)
			m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 1)
			// The fake answers as a proxy too. Whichever of the two must not be used is closed.
			proxy, endpoint := m.settings.AWS.Endpoint, closedEndpoint(m)
			if !c.proxied {
				proxy, endpoint = endpoint, proxy
			}
			m.settings.AWS.Proxy, _ = url.Parse(proxy)
			m.settings.AWS.Endpoint = strings.Replace(endpoint, "127.0.0.1", c.host, 1)
			m.settings.AWS.NoProxy, m.settings.AWS.DNSServers = c.noProxy, []netip.AddrPort{sandbox.DNS(t, true)}
			expectOnly(m, m.settings.AWS.Endpoint)
		})
	}
}

func TestFailedWriteServesFromMemoryAndDeletesNothing(t *testing.T) {
	m := parallel(t)
	m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 3)
	m.write("state", "a file, so that not even root can write below it")
	m.boot()
	m.expectServed(payload)
	m.expectWarning("cannot save the payload", "nothing is deleted")
	s := m.status()
	m.expect("pending deletes", s.PendingDeletes, 0)
	m.expect("undeleted secrets", s.UndeletedSecrets, 3)
	m.stop()
	m.expect("secrets kept", len(m.cloud.SecretNames()), 3)

	if err := os.Remove(m.path("state")); err != nil {
		t.Fatal(err)
	}
	m.boot()
	m.expectServed(payload)
	m.awaitSecretsGone()
}

func TestDeletionsOutlastThrottlingAndRestarts(t *testing.T) {
	m := parallel(t)
	stub := m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 3)
	m.fail(func(call fakeaws.Call) bool { return call.IsDelete() && call.Name != stub.ChunkName(0) },
		fakeaws.APIError(400, "ThrottlingException", ""))
	m.boot()
	m.expectServed(payload)
	m.await("a second try", func(s status.Status) bool { return s.PendingDeletes == 2 && s.Retries[fault.Throttled] >= 2 })
	m.stop()

	// The first name now belongs to someone else, and CAPA's controller has deleted the last.
	m.cloud.Put(fakeaws.SSM, stub.ChunkName(0), []byte("reused"))
	m.fail(named(stub.ChunkName(2)), fakeaws.APIError(400, "ParameterNotFound", ""))
	m.restart()
	m.await("the deletions, with no token request", func(s status.Status) bool { return s.State == status.Ready && s.PendingDeletes == 0 })
	m.expect("secrets left", strings.Join(m.cloud.SecretNames(), " "), stub.ChunkName(0)+" "+stub.ChunkName(2))
}

func TestDeniedDeleteIsAWarning(t *testing.T) {
	m := parallel(t)
	stub := m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 3)
	m.cloud.SetPolicy(func(call fakeaws.Call) bool { return call.IsRead() || call.Name != stub.ChunkName(0) })
	m.boot()
	m.expectServed(payload)
	s := m.await("the warning", func(s status.Status) bool { return len(s.Warnings) > 0 })
	m.expect("state", s.State, status.Ready)
	m.expectWarning("secretsmanager:DeleteSecret on "+stub.ChunkName(0), m.cloud.Instance().Role, "or delete it yourself")
	m.expect("secrets left", len(m.cloud.SecretNames()), 1)
	sandbox.Await(t, "the textfile", func() bool { return strings.Contains(m.read("bootseed.prom"), "bootseed_undeleted_secrets 1\n") })
}

func TestUnwritableTextfileIsAWarning(t *testing.T) {
	m := parallel(t)
	m.settings.Textfile = m.path("absent/bootseed.prom")
	m.boot()
	m.expectServed("")
	m.await("the warning", func(s status.Status) bool { return len(s.Warnings) > 0 })
	m.expectWarning("absent/bootseed.prom", "ReadWritePaths")
}

// BenchmarkFirstBoot is for profiles: it runs from the daemon's start to the end of a crawl.
func BenchmarkFirstBoot(b *testing.B) {
	m := newMachine(b)
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		m.stop()
		m.cloud.Change(func(instance *fakeaws.Instance) { instance.ID = fmt.Sprint("i-", i) })
		m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 3)
		b.StartTimer()
		m.boot()
		m.expectServed(payload)
	}
}
