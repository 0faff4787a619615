package daemon_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

const (
	role       = "nodes.cluster-api-provider-aws.sigs.k8s.io"
	firstChunk = "aws.cluster.x-k8s.io/for-i-0123456789abcdef0-0"
	firstParam = "/cluster.x-k8s.io/for-i-0123456789abcdef0/0"
)

// closedEndpoint is a loopback address of ours that hangs up on every caller.
func closedEndpoint(m *machine) string {
	server := httptest.NewServer(http.HandlerFunc(fakeaws.Drop))
	m.Cleanup(server.Close)
	return server.URL
}

// useName sends AWS calls to store.test, as resolved by a loopback DNS server.
func useName(m *machine, scheme, address string, known bool) {
	_, port, _ := net.SplitHostPort(address)
	m.settings.AWS.Endpoint = scheme + "://store.test:" + port
	m.settings.AWS.DNSServers = []netip.AddrPort{sandbox.DNS(m, known)}
}

func useTLS(m *machine, notBefore time.Time, name string, trusted bool) {
	server, pem := sandbox.TLSServer(m, m.cloud.ServeAPI, notBefore, name)
	useName(m, "https", server.Listener.Addr().String(), true)
	if trusted {
		m.settings.AWS.CABundle = pem
	}
}

// failFirst fails the first chunk only, so that the message is predictable.
func failFirst(handler http.HandlerFunc) func(*machine) {
	return func(m *machine) { m.fail(named(firstChunk), handler) }
}

func failFirstParameter(handler http.HandlerFunc) func(*machine) {
	return func(m *machine) {
		launchOneChunk(m, fakeaws.SSM)
		m.fail(named(firstParam), handler)
	}
}

func launchOneChunk(m *machine, service string) *fakeaws.Cloud {
	m.cloud.LaunchWithCAPA(service, []byte(payload), 1)
	return m.cloud
}

func usePointer(pointer string, value []byte) func(*machine) {
	return func(m *machine) {
		m.cloud.Put(fakeaws.SecretsManager, "aws.cluster.x-k8s.io/one", value)
		m.cloud.SetUserData([]byte("#bootseed\nparts:\n  - from: secretsmanager:aws.cluster.x-k8s.io/one\n" + pointer))
	}
}

func rawAnswer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, text)
		conn.Close()
	}
}

var provocations = []struct {
	code     fault.Code
	name     string
	arrange  func(*machine)
	mentions []string
}{
	{fault.IMDSUnreachable, "dropped", func(m *machine) { m.fail(isIMDS, fakeaws.Drop) }, []string{"IMDS at http://127.0.0.1:", "DHCP"}},
	{fault.IMDSUnreachable, "500", func(m *machine) { m.fail(named("user-data"), fakeaws.Respond(500, canary)) }, []string{"HTTP 500 for user-data"}},
	{fault.IMDSUnreachable, "hostile ID", func(m *machine) { m.cloud.Change(func(i *fakeaws.Instance) { i.ID = "../../etc" }) }, []string{"no valid instance-id"}},
	{fault.IMDSDisabled, "403", func(m *machine) { m.fail(isIMDS, fakeaws.Respond(403, "")) }, []string{"http://127.0.0.1:", "--http-endpoint enabled"}},
	{fault.NoInstanceRole, "no profile", func(m *machine) { m.cloud.Change(func(i *fakeaws.Instance) { i.Role = "" }) }, []string{"attach an instance profile"}},
	{fault.NoInstanceRole, "cannot assume", func(m *machine) {
		m.fail(named("meta-data/iam/security-credentials/"+role), fakeaws.Respond(200, `{"Code":"AssumeRoleUnauthorizedAccess"}`))
	}, []string{role, "trust policy"}},
	{fault.DNSFailed, "unknown name", func(m *machine) { useName(m, "https", "127.0.0.1:443", false) }, []string{"store.test with 127.0.0.1:", "dns_servers"}},
	{fault.EndpointUnreachable, "dropped", failFirst(fakeaws.Drop), []string{"cannot reach 127.0.0.1:", firstChunk, "VPC endpoint"}},
	{fault.EndpointUnreachable, "stalled", failFirst(fakeaws.Stall), []string{"no answer in time"}},
	{fault.EndpointUnreachable, "payload for a status line", failFirst(rawAnswer(canary + "\r\n\r\n")), []string{"malformed"}},
	{fault.EndpointUnreachable, "cut short", failFirst(rawAnswer("HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{\"SecretString\":\"" + canary)), []string{"broke"}},
	{fault.TLSFailed, "unknown authority", func(m *machine) { useTLS(m, time.Now().Add(-time.Hour), "store.test", false) }, []string{"store.test:", "trusted authority", "ca_bundle"}},
	{fault.TLSFailed, "wrong name", func(m *machine) { useTLS(m, time.Now().Add(-time.Hour), "other.test", true) }, []string{"another name"}},
	{fault.TLSFailed, "plain HTTP", func(m *machine) {
		m.settings.AWS.Endpoint = strings.Replace(m.settings.AWS.Endpoint, "http", "https", 1)
	}, []string{"does not speak TLS"}},
	{fault.ClockSkew, "certificate", func(m *machine) { useTLS(m, time.Now().AddDate(1, 0, 0), "store.test", true) }, []string{"store.test:", "clock says", "UTC"}},
	{fault.ClockSkew, "signature", failFirst(fakeaws.APIError(400, "InvalidSignatureException", "Signature expired: 20200101T000000Z is now earlier than")), []string{"127.0.0.1:", "signature"}},
	{fault.AccessDenied, "policy", func(m *machine) { m.cloud.SetPolicy(func(fakeaws.Call) bool { return false }) },
		[]string{role, "secretsmanager:GetSecretValue on " + firstChunk, "no identity-based policy allows it"}},
	{fault.AccessDenied, "SSM not granted", func(m *machine) {
		launchOneChunk(m, fakeaws.SSM).SetPolicy(func(call fakeaws.Call) bool { return call.Service != fakeaws.SSM })
	}, []string{role, "ssm:GetParameter on " + firstParam}},
	{fault.AccessDenied, "SCP", failFirst(fakeaws.APIError(400, "AccessDeniedException", "role/kms-admin "+canary+" with an explicit deny in a service control policy")),
		[]string{"explicit deny in a service control policy"}},
	{fault.AccessDenied, "credentials", failFirst(fakeaws.APIError(400, "UnrecognizedClientException", "")), []string{"rejected the credentials of role " + role}},
	{fault.AccessDenied, "tags", func(m *machine) {
		usePointer("require_tags: [a]\n", []byte(payload))(m)
		m.cloud.SetPolicy(fakeaws.Call.IsRead)
	}, []string{role, "ec2:DescribeTags on i-0123456789abcdef0"}},
	{fault.KMSDenied, "decryption", failFirst(fakeaws.APIError(400, "DecryptionFailure", "")), []string{role, firstChunk, "kms:Decrypt"}},
	{fault.KMSDenied, "denied", failFirst(fakeaws.APIError(400, "AccessDeniedException", "Access to KMS is not allowed")), []string{"kms:Decrypt"}},
	{fault.KMSDenied, "SSM", failFirstParameter(fakeaws.APIError(400, "AccessDeniedException", "not authorized to perform: kms:Decrypt")), []string{firstParam}},
	{fault.Throttled, "SSM", failFirstParameter(fakeaws.APIError(400, "ThrottlingException", "Rate exceeded")), []string{"ssm:GetParameter on " + firstParam, "quota"}},
	{fault.Throttled, "429", failFirst(fakeaws.Respond(429, "")), []string{"HTTP 429"}},
	{fault.StoreError, "500", failFirst(fakeaws.APIError(500, "InternalServiceError", payload)), []string{"127.0.0.1:", firstChunk, "HTTP 500 InternalServiceError"}},
	{fault.StoreError, "payload for a code", failFirst(fakeaws.APIError(500, canary, "")), []string{"HTTP 500."}},
	{fault.StoreError, "unreadable", failFirst(fakeaws.Respond(200, `{"SecretBinary":"`+canary+`!"}`)), []string{"cannot be read"}},
	{fault.StoreError, "no value", failFirst(fakeaws.Respond(200, `{}`)), []string{"cannot be read"}},
	{fault.SecretNotFound, "missing", func(m *machine) { m.cloud.SetUserData(fakeaws.NewStub(fakeaws.SSM, "eu-west-1", "gone", 1).UserData()) },
		[]string{"/cluster.x-k8s.io/gone/0 does not exist in eu-west-1", "replace the machine"}},
	{fault.SecretNotFound, "scheduled", failFirst(fakeaws.APIError(400, "InvalidRequestException", "it was marked for deletion")), []string{firstChunk, "restore-secret"}},
	{fault.PointerInvalid, "pointer", usePointer("    chunk: 3\n", nil), []string{"line 4: unknown key chunk", "chunks", "correct the user-data"}},
	{fault.PointerInvalid, "stub", func(m *machine) { m.cloud.SetUserData(fakeaws.NewStub(fakeaws.SSM, "", "x", 1).UserData()) }, []string{"no valid REGION"}},
	{fault.PayloadCorrupt, "chunk", func(m *machine) {
		m.cloud.Put(fakeaws.SecretsManager, firstChunk, fakeaws.Gzip([]byte(payload))[:60])
	}, []string{"aws.cluster.x-k8s.io/for-i-0123456789abcdef0", "gzip check"}},
	{fault.PayloadCorrupt, "digest", usePointer("    sha256: "+strings.Repeat("0", 64)+"\n", []byte(payload)), []string{"aws.cluster.x-k8s.io/one", "update sha256"}},
	{fault.PayloadCorrupt, "no header", usePointer("", []byte("token: "+canary)), []string{"no header", "#cloud-config"}},
	{fault.PayloadTooLarge, "bomb", func(m *machine) { usePointer("", fakeaws.Gzip(make([]byte, 17<<20)))(m) }, []string{"aws.cluster.x-k8s.io/one", "16 MiB"}},
	{fault.PayloadTooLarge, "response", func(m *machine) { failFirst(fakeaws.Respond(200, strings.Repeat(" ", 5<<20)))(m) }, []string{firstChunk, "2 MiB"}},
	{fault.TagsMissing, "absent", usePointer("require_tags: [kubernetes.io/cluster/*]\n", []byte(payload)),
		[]string{"i-0123456789abcdef0", "kubernetes.io/cluster/*", "create-tags"}},
	{fault.ConfigInvalid, "unknown key", func(m *machine) {
		m.write("config.yaml", "deadline: 1m\nproxi: http://user:"+canary+"@proxy\n")
		_, m.fault = config.Load(m.path("config.yaml"))
	}, []string{"config.yaml: line 2: unknown key proxi", "proxy", "correct or remove"}},
}

func TestEachCodeIsProvokedAndExplained(t *testing.T) {
	for _, p := range provocations {
		t.Run(fmt.Sprintf("%s/%s", p.code, p.name), func(t *testing.T) {
			m := parallel(t)
			launchOneChunk(m, fakeaws.SecretsManager)
			p.arrange(m)
			secrets := len(m.cloud.SecretNames())
			m.boot()
			s := m.await("an error", func(s status.Status) bool { return s.Error != nil })
			m.expect("code of "+s.Error.Error(), s.Error.Code, p.code)
			m.expectIn("the error", s.Error.Error(), p.mentions...)
			// The deadline is minutes away, so only what time cannot mend has failed.
			atOnce := []fault.Code{fault.IMDSDisabled, fault.PointerInvalid, fault.PayloadCorrupt, fault.PayloadTooLarge, fault.ConfigInvalid}
			m.expect("failed at once", s.State == status.Failed, slices.Contains(atOnce, p.code))
			// Words that hold the clock's time can change between reads.
			words, _, _ := strings.Cut(s.Summary(), "clock says")
			for _, file := range []string{"log", "status-line"} {
				sandbox.Await(t, "the same words in the "+file, func() bool { return strings.Contains(m.read(file), words) })
			}
			_, metrics := m.get("/metrics")
			m.expectIn("the metrics", metrics, fmt.Sprintf("bootseed_error{code=%q} 1\n", p.code))
			m.stop()
			m.expect("secrets kept", len(m.cloud.SecretNames()), secrets)
		})
	}
}

func TestEachCodeHasAProvocationAndAManualEntry(t *testing.T) {
	manual, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	provoked := map[fault.Code]bool{}
	for _, p := range provocations {
		provoked[p.code] = true
	}
	for _, code := range fault.Codes() {
		if !provoked[code] {
			t.Errorf("no test provokes %s", code)
		}
		if !strings.Contains(string(manual), "\n### "+string(code)+"\n") {
			t.Errorf("docs/troubleshooting.md has no entry for %s", code)
		}
	}
}

func TestCABundleAndDNSServersAreUsed(t *testing.T) {
	m := parallel(t)
	launchOneChunk(m, fakeaws.SSM)
	useTLS(m, time.Now().Add(-time.Hour), "store.test", true)
	m.boot()
	m.expectServed(payload)
}

func TestSkewedClockIsCorrectedFromAWSsAnswer(t *testing.T) {
	m := parallel(t)
	launchOneChunk(m, fakeaws.SecretsManager)
	m.cloud.Intercept(func(call fakeaws.Call, normal http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			now := time.Now().Add(2 * time.Hour).UTC()
			w.Header().Set("Date", now.Format(http.TimeFormat))
			if signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")); !isIMDS(call) && now.Sub(signed) > 5*time.Minute {
				fakeaws.APIError(400, "InvalidSignatureException", "Signature expired")(w, r)
			} else {
				normal(w, r)
			}
		}
	})
	m.settings.Deadline = 20 * time.Second
	m.boot()
	m.expectServed(payload)
	m.expect("was rejected first", m.status().Retries[fault.ClockSkew] > 0, true)
}
