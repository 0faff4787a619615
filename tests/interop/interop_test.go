//go:build interop

// Package interop runs the daemon against servers that we did not write: moto
// for the AWS APIs, and amazon-ec2-metadata-mock for IMDS. Run it with "make interop".
package interop

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const region = "us-east-1" // the mock's

// startMock returns an IMDS with this user-data.
func startMock(t *testing.T, userData []byte, instanceID string) string {
	settings := filepath.Join(t.TempDir(), "mock.json")
	text := fmt.Appendf(nil, `{"userdata": {"values": {"userdata": %q}}, "metadata": {"values": {"instance-id": %q}}}`,
		base64.StdEncoding.EncodeToString(userData), instanceID)
	if err := os.WriteFile(settings, text, 0o600); err != nil {
		t.Fatal(err)
	}
	mock, _ := url.Parse(sandbox.Server(t, "ec2-metadata-mock", "--imdsv2", "--hostname", "127.0.0.1", "--port", "PORT", "--config-file", settings))
	// The mock keeps its work in globals, so two requests at once can spoil each other's answers.
	var oneAtATime sync.Mutex
	relay := &httputil.ReverseProxy{Transport: &http.Transport{}, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(mock) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// moto is the base URL of moto_server.
type moto string

// call makes an API call as an administrator. A nil input means an EC2 query.
func (m moto) call(t *testing.T, service, action string, input map[string]any) (int, string) {
	body, kind := []byte(action), "application/x-www-form-urlencoded"
	if input != nil {
		body, _ = json.Marshal(input)
		kind = "application/x-amz-json-1.1"
	}
	request, _ := http.NewRequest(http.MethodPost, string(m), bytes.NewReader(body))
	request.Header.Set("Content-Type", kind)
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=fake/20260101/"+region+"/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	if input != nil {
		request.Header.Set("X-Amz-Target", map[string]string{"ssm": "AmazonSSM.", "secretsmanager": "secretsmanager."}[service]+action)
	}
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

func (m moto) must(t *testing.T, service, action string, input map[string]any) string {
	t.Helper()
	code, answer := m.call(t, service, action, input)
	if code != http.StatusOK {
		t.Fatalf("%s: %d %s", action, code, answer)
	}
	return answer
}

func (m moto) put(t *testing.T, service, name string, value []byte) {
	if service == fakeaws.SSM {
		m.must(t, service, "PutParameter", map[string]any{"Name": name, "Type": "SecureString", "Value": string(value)})
	} else {
		m.must(t, service, "CreateSecret", map[string]any{"Name": name, "SecretBinary": value})
	}
}

func (m moto) listing(t *testing.T) string {
	return m.must(t, fakeaws.SSM, "DescribeParameters", map[string]any{}) +
		m.must(t, fakeaws.SecretsManager, "ListSecrets", map[string]any{"IncludePlannedDeletion": true})
}

func TestAgainstMotoAndTheMetadataMock(t *testing.T) {
	binary := sandbox.Build(t, t.TempDir())
	api := moto(sandbox.Moto(t))
	noise := sandbox.Noise(16000)
	payload := fmt.Appendf(nil, "#cloud-config\n# %s\n", base64.StdEncoding.EncodeToString(noise))

	start := func(t *testing.T, userData []byte, instanceID string) *sandbox.Daemon {
		d := &sandbox.Daemon{Binary: binary, IMDS: startMock(t, userData, instanceID), API: string(api)}
		d.Start(t)
		return d
	}
	expectServed := func(t *testing.T, d *sandbox.Daemon, want []byte) {
		result, err := cloudinit.Crawler{Base: d.URL}.Crawl(t.Context())
		if err != nil || !bytes.Equal(result.UserData, want) {
			t.Fatalf("got %.200q, %v", result.UserData, err)
		}
		for path := range result.Leaves {
			if strings.Contains(path, "security-credentials") {
				t.Errorf("%s is served", path)
			}
		}
		if result.Leaves["meta-data/placement/region"] != region || !strings.HasPrefix(result.Leaves["meta-data/public-keys/0/openssh-key"], "ssh-rsa") ||
			!strings.Contains(result.Leaves["dynamic/instance-identity/document"], "accountId") {
			t.Errorf("the mock's meta-data did not arrive: %q", result.Leaves)
		}
	}
	awaitCode := func(t *testing.T, d *sandbox.Daemon, code fault.Code, mention string) {
		s := d.AwaitStatus(t, "an error", func(s status.Status) bool { return s.Error != nil })
		if s.Error.Code != code || !strings.Contains(s.Error.Message, mention) {
			t.Fatalf("want %s that mentions %q, got %v", code, mention, s.Error)
		}
	}

	for _, service := range []string{fakeaws.SecretsManager, fakeaws.SSM} {
		t.Run("CAPA stub in "+service, func(t *testing.T) {
			chunks := fakeaws.Split(service, payload, 1)
			stub := fakeaws.NewStub(service, region, "interop", len(chunks))
			d := start(t, stub.UserData(), "i-1")
			awaitCode(t, d, fault.SecretNotFound, stub.Prefix)
			for i, chunk := range chunks {
				api.put(t, service, stub.ChunkName(i), chunk)
			}
			if !strings.Contains(api.listing(t), stub.Prefix) {
				t.Fatal("moto does not list the chunks")
			}
			expectServed(t, d, payload)
			d.AwaitStatus(t, "the deletions", func(s status.Status) bool { return s.PendingDeletes == 0 })
			if left := api.listing(t); strings.Contains(left, stub.Prefix) {
				t.Errorf("moto still has %s", left)
			}
		})
	}
	for _, service := range []string{fakeaws.SecretsManager, fakeaws.SSM} {
		t.Run("put to "+service, func(t *testing.T) {
			put := func(content []byte, flags ...string) ([]byte, error) {
				cmd := sandbox.Put(t, binary, string(api), append(flags, "-", "--region", region, "--store", service, "--name", "/put/node", "--tag", "a=b")...)
				cmd.Stdin = bytes.NewReader(content)
				return cmd.Output()
			}
			first, second := []byte("#!/bin/sh\n"), []byte("#!/bin/bash\n")
			pointer, err := put(first, "--kms-key", "alias/ours")
			if _, again := put(second); err != nil || again == nil {
				t.Fatalf("the first put: %v; the second, which must fail: %v", err, again)
			}
			expectServed(t, start(t, pointer, "i-1"), first)
			if _, err := put(second, "--overwrite"); err != nil || !strings.Contains(api.listing(t), "alias/ours") {
				t.Fatalf("%v, with %s", err, api.listing(t))
			}
			expectServed(t, start(t, pointer, "i-1"), second)

			pointer, _ = put(payload, "--delete")
			d := start(t, pointer, "i-1")
			expectServed(t, d, payload)
			d.AwaitStatus(t, "the deletions", func(s status.Status) bool { return s.PendingDeletes == 0 })
			if left := api.listing(t); strings.Contains(left, "/put/node.") {
				t.Errorf("moto still has %s", left)
			}
		})
	}
	t.Run("plain user-data", func(t *testing.T) { expectServed(t, start(t, payload, "i-1"), payload) })
	t.Run("pointer with a late tag and a restored secret", func(t *testing.T) {
		launched := api.must(t, fakeaws.EC2, "Action=RunInstances&ImageId=ami-12c6146b&MinCount=1&MaxCount=1", nil)
		id := regexp.MustCompile(`<instanceId>(.*?)<`).FindStringSubmatch(launched)[1]
		secret := map[string]any{"SecretId": "shared"}
		api.put(t, fakeaws.SecretsManager, "shared", payload)
		api.must(t, fakeaws.SecretsManager, "DeleteSecret", secret)

		d := start(t, []byte("#bootseed\nparts:\n  - from: secretsmanager:shared\nrequire_tags: [kubernetes.io/cluster/*]\n"), id)
		awaitCode(t, d, fault.SecretNotFound, "scheduled for deletion")
		api.must(t, fakeaws.SecretsManager, "RestoreSecret", secret)
		d.AwaitStatus(t, "the wait for tags", func(s status.Status) bool { return s.Retries[fault.TagsMissing] > 0 })
		api.must(t, fakeaws.EC2, "Action=CreateTags&ResourceId.1="+id+"&Tag.1.Key=kubernetes.io/cluster/a&Tag.1.Value=owned", nil)
		expectServed(t, d, payload)
	})
	t.Run("promtool accepts the metrics and the example alerts", func(t *testing.T) {
		d := start(t, payload, "i-1")
		expectServed(t, d, payload)
		_, metrics, err := cloudinit.Do(t.Context(), http.MethodGet, d.URL+"/metrics")
		lint := exec.Command("promtool", "check", "metrics")
		lint.Stdin = bytes.NewReader(metrics)
		if output, lintErr := lint.CombinedOutput(); err != nil || lintErr != nil {
			t.Errorf("%v, %v: %s", err, lintErr, output)
		}
		sandbox.Command(t, "promtool", "test", "rules", "testdata/alerts_test.yml")
		for _, name := range regexp.MustCompile(`bootseed_\w+`).FindAllString(sandbox.Command(t, "cat", "../../docs/alerts.yml"), -1) {
			if !bytes.Contains(metrics, []byte("# TYPE "+name+" ")) {
				t.Errorf("the alerts use %s, which is not exported", name)
			}
		}
	})
}
