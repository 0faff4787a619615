package doctor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"bootseed/internal/cmd/bootseed/internal/doctor"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

type scene struct {
	*testing.T
	cloud        *fakeaws.Cloud
	settings     config.Config
	bootstrapped bool
}

func (s *scene) serveTLS(validFrom time.Time) *httptest.Server {
	server, pem := sandbox.TLSServer(s, s.cloud.ServeAPI, validFrom, "api.test")
	s.settings.AWS.Endpoint, s.settings.AWS.CABundle = strings.Replace(server.URL, "127.0.0.1", "api.test", 1), pem
	return server
}

func TestHopsStopAtTheOneThatFails(t *testing.T) {
	const toStore = "imds role dns tcp tls clock"
	gone := func(s *scene) { s.cloud.SetUserData(fakeaws.NewStub(fakeaws.SSM, "eu-west-1", "gone", 1).UserData()) }
	for want, arrange := range map[string]func(*scene){
		toStore + " permission":  func(*scene) {},
		toStore + " permission ": func(s *scene) { gone(s); s.bootstrapped = true },
		"imds(error imds-disabled)": func(s *scene) {
			s.cloud.Intercept(func(fakeaws.Call, http.HandlerFunc) http.HandlerFunc { return fakeaws.Respond(403, "") })
		},
		"imds user-data(error pointer-invalid)":                                       func(s *scene) { s.cloud.SetUserData([]byte("#bootseed\n")) },
		"imds role(error no-instance-role)":                                           func(s *scene) { s.cloud.Change(func(i *fakeaws.Instance) { i.Role = "" }) },
		"imds role(warning no-instance-role)":                                         func(s *scene) { s.cloud.Change(func(i *fakeaws.Instance) { i.Role, i.UserData = "", nil }) },
		"imds role dns(error dns-failed)":                                             func(s *scene) { s.settings.AWS.DNSServers[0] = sandbox.DNS(s, false) },
		"imds role dns tcp(error endpoint-unreachable)":                               func(s *scene) { s.serveTLS(time.Now()).Close() },
		"imds role dns tcp tls(error tls-failed)":                                     func(s *scene) { s.settings.AWS.CABundle = nil },
		"imds role dns tcp clock(error clock-skew)":                                   func(s *scene) { s.serveTLS(time.Now().Add(time.Hour)) },
		toStore + " permission(error access-denied)":                                  func(s *scene) { s.cloud.SetPolicy(fakeaws.Call.IsDelete) },
		toStore + " permission(error secret-not-found)":                               gone,
		toStore + " permission(note not tested, since the user-data names no secret)": func(s *scene) { s.cloud.SetUserData(nil) },
		toStore + " permission tags(error no tag key of this instance matches a*)": func(s *scene) {
			s.cloud.SetUserData([]byte("#bootseed\nparts: [{from: 'ssm:" + s.cloud.SecretNames()[0] + "'}]\nrequire_tags: a*\n"))
		},
	} {
		s := &scene{T: t, cloud: fakeaws.New()}
		imds := httptest.NewServer(http.HandlerFunc(s.cloud.ServeIMDS))
		defer imds.Close()
		s.settings.IMDSEndpoint, s.settings.AWS.DNSServers = imds.URL, []netip.AddrPort{sandbox.DNS(t, true)}
		s.serveTLS(time.Now().Add(-time.Hour))
		s.cloud.LaunchWithCAPA(fakeaws.SSM, []byte("#!/bin/sh\n"), 3)
		arrange(s)
		if err := sandbox.CheckLoopback(s.settings); err != nil {
			t.Fatal(err)
		}
		report := &doctor.Report{OK: true}
		report.TestHops(t.Context(), s.settings, func(string) bool { return s.bootstrapped })
		problems(t, report)
		var hops []string
		for _, f := range report.Findings {
			if code, _, _ := strings.Cut(f.Message, ":"); f.Severity != doctor.OK {
				f.Check += fmt.Sprintf("(%s %s)", f.Severity, code)
			}
			hops = append(hops, f.Check)
		}
		if got := strings.Join(hops, " "); got != strings.TrimSpace(want) || slices.ContainsFunc(s.cloud.TakeAPICalls(), fakeaws.Call.IsDelete) {
			t.Errorf("want %s and no delete, got %s", want, got)
		}
	}
}
