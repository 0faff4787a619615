package config_test

import (
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/tests/sandbox"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryKeyAsPeopleSaveIt(t *testing.T) {
	_, pem := sandbox.Certificate(t, time.Now(), "a.test")
	bundle := file(t, "\ufeff"+string(pem))
	text := fmt.Sprintf(`listen: localhost:1690
imds_endpoint: http://127.0.0.1:1
aws_endpoint: https://all.test
endpoints:
  secretsmanager: https://sm.test
  ssm: https://ssm.test
  ec2: https://ec2.test
state_dir: /srv/state
deadline: 1m30s
idle_exit: never
textfile: /srv/bootseed.prom
proxy: http://user:word@proxy.test:3128
ca_bundle: %s
fips: true
dual_stack: yes
dns_servers: [127.0.0.1, "[::1]:5353"]
no_proxy: [".vpce.test, a.test", 10.0.0.0/8]
`, bundle)
	proxy, _ := url.Parse("http://user:word@proxy.test:3128")
	want := config.Config{
		Listen: "127.0.0.1:1690", IMDSEndpoint: "http://127.0.0.1:1", StateDir: "/srv/state", Deadline: 90 * time.Second, Textfile: "/srv/bootseed.prom",
		AWS: config.AWS{
			Endpoint: "https://all.test", SecretsManagerEndpoint: "https://sm.test", SSMEndpoint: "https://ssm.test", EC2Endpoint: "https://ec2.test",
			Proxy: proxy, NoProxy: []string{".vpce.test", "a.test", "10.0.0.0/8"}, CABundlePath: bundle, CABundle: pem, FIPS: true, DualStack: true,
			DNSServers: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53"), netip.MustParseAddrPort("[::1]:5353")},
		},
	}
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\t\r\n\r\n")} {
		if got, problem := config.Load(file(t, saved)); problem != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, problem)
		}
	}
	for _, empty := range []string{"", "# nothing\n", "---\n", "proxy:\nendpoints:\n  # ssm: x\ndns_servers:\n"} {
		if got, problem := config.Load(file(t, empty)); problem != nil || !reflect.DeepEqual(got, config.Default()) {
			t.Errorf("%q: got %+v, %v", empty, got, problem)
		}
	}
}

func TestWrongKeyIsNamedAndTheRestStillApply(t *testing.T) {
	for line, mention := range map[string]string{
		"dedline: 1m":              "line 1: unknown key dedline",
		"deadline: 300":            "with its unit",
		"deadline: 11m":            "at most 10m",
		"deadline: 0s":             "deadline must be",
		"listen: 169":              "IP address and port",
		"aws_endpoint: ssm.test":   "starts with https://",
		"proxy: user:hunter2@x":    "proxy must be",
		"endpoints: {s3: x}":       "unknown key s3",
		"endpoints: x":             "ec2, secretsmanager, ssm",
		"dns_servers: [dns.test]":  "IP addresses",
		"textfile: relative.prom":  "absolute path",
		"no_proxy: http://a.test":  "no scheme",
		"idle_exit: 0":             "never, or a duration",
		"fips: 2":                  "true or false",
		"ca_bundle: /no/such/file": "cannot be read",
		"ca_bundle: /dev/null":     "PEM",
	} {
		want := config.Default()
		want.StateDir = "/kept"
		got, problem := config.Load(file(t, line+"\nstate_dir: /kept\n"))
		if problem == nil || problem.Code != fault.ConfigInvalid || !strings.Contains(problem.Message, mention) || strings.Contains(problem.Message, "hunter2") {
			t.Errorf("%s: got %v", line, problem)
		}
		if got.AWS.CABundlePath = ""; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", line, got)
		}
	}
	if _, problem := config.Load(filepath.Join(t.TempDir(), "absent")); problem == nil {
		t.Error("a file that was asked for by name may not be missing")
	}
}

func TestDropInOutwaitsTheLongestDeadline(t *testing.T) {
	text, err := os.ReadFile("../../packaging/99_bootseed.cfg")
	if err != nil {
		t.Fatal(err)
	}
	var dropIn struct {
		Datasource map[string]struct {
			URLs    []string `yaml:"metadata_urls"`
			Timeout float64
			MaxWait float64 `yaml:"max_wait"`
		}
	}
	if err := yaml.Unmarshal(text, &dropIn); err != nil {
		t.Fatal(err)
	}
	ec2 := dropIn.Datasource["Ec2"]
	if min(ec2.Timeout, ec2.MaxWait) < config.MaxDeadline.Seconds()+30 || !reflect.DeepEqual(ec2.URLs, []string{"http://" + config.Default().Listen}) {
		t.Errorf("the drop-in has %+v", ec2)
	}
}
