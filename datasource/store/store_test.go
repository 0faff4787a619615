package store_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/store"
	"bootseed/internal/datasource/userdata"
	"bootseed/internal/tests/sandbox"
)

func fakeRole(context.Context) (string, aws.Credentials, error) {
	return "role", aws.Credentials{AccessKeyID: "fake", SecretAccessKey: "fake"}, nil
}

// Every request ends at a loopback proxy, which notes the host and refuses.
func TestHostNames(t *testing.T) {
	hosts := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hosts <- strings.TrimSuffix(r.Host, ":443")
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	for _, c := range []struct {
		settings             config.AWS
		region, stubEndpoint string
		want                 string // Secrets Manager, SSM, EC2
	}{
		{config.AWS{}, "eu-west-1", "", "secretsmanager.eu-west-1.amazonaws.com ssm.eu-west-1.amazonaws.com ec2.eu-west-1.amazonaws.com"},
		{config.AWS{}, "cn-north-1", "", "secretsmanager.cn-north-1.amazonaws.com.cn ssm.cn-north-1.amazonaws.com.cn ec2.cn-north-1.amazonaws.com.cn"},
		{config.AWS{}, "us-gov-west-1", "", "secretsmanager.us-gov-west-1.amazonaws.com ssm.us-gov-west-1.amazonaws.com ec2.us-gov-west-1.amazonaws.com"},
		{config.AWS{FIPS: true}, "us-gov-west-1", "", "secretsmanager-fips.us-gov-west-1.amazonaws.com ssm.us-gov-west-1.amazonaws.com ec2.us-gov-west-1.amazonaws.com"},
		{config.AWS{FIPS: true}, "us-east-1", "", "secretsmanager-fips.us-east-1.amazonaws.com ssm-fips.us-east-1.amazonaws.com ec2-fips.us-east-1.amazonaws.com"},
		{config.AWS{DualStack: true}, "us-east-1", "", "secretsmanager.us-east-1.amazonaws.com ssm.us-east-1.api.aws ec2.us-east-1.api.aws"},
		{config.AWS{FIPS: true, EC2Endpoint: "https://ec2.test"}, "us-east-1", "https://stub.test", "stub.test stub.test ec2.test"},
	} {
		c.settings.Proxy, _ = url.Parse(proxy.URL)
		c.settings.Proxy.User = url.UserPassword("user", "hunter2")
		c.settings.DNSServers = []netip.AddrPort{sandbox.DNS(t, false)}
		client := store.New(c.settings, fakeRole)
		var got []string
		note := func(_ any, err error) {
			if err == nil || !strings.Contains(err.Error(), "through the proxy 127.0.0.1:") || strings.Contains(err.Error(), "hunter2") {
				t.Fatalf("want the proxy named, without its password; got %v", err)
			}
			got = append(got, <-hosts)
		}
		for _, service := range []userdata.Store{userdata.SecretsManager, userdata.SSM} {
			note(client.Get(t.Context(), userdata.Ref{Store: service, Name: "a", Region: c.region, Endpoint: c.stubEndpoint}))
		}
		note(client.TagKeys(t.Context(), c.region, "i-1"))
		if strings.Join(got, " ") != c.want {
			t.Errorf("got %q, want %s", got, c.want)
		}
	}
}
