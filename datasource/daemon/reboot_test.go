package daemon_test

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

func TestRescueLastsTheBootAndARebootRecovers(t *testing.T) {
	m := parallel(t)
	stub := m.cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte(payload), 3)
	chunks := fakeaws.Split(fakeaws.SecretsManager, []byte(payload), 3)
	m.cloud.Put(fakeaws.SecretsManager, stub.ChunkName(1), chunks[2])
	expectRescue := func() {
		t.Helper()
		result, s := m.crawl(), m.status()
		var document struct{ InstanceID, Region string }
		if err := json.Unmarshal([]byte(result.Leaves["dynamic/instance-identity/document"]), &document); err != nil {
			t.Fatal(err)
		}
		m.expect("instance ID", result.InstanceID(), m.cloud.Instance().ID+"-rescue")
		m.expect("identity document's ID", document.InstanceID, result.InstanceID())
		m.expect("identity document's region", document.Region, "eu-west-1")
		m.expectIn("the key pair", result.Leaves["meta-data/public-keys/0/openssh-key"], m.cloud.Instance().PublicKey)
		m.expectIn("user-data", string(result.UserData), "#cloud-config", "exit 1", s.Summary())
		m.expectNoSecret("rescue's user-data", string(result.UserData))
		m.expect("rescue", s.Rescue, true)
		m.expect("real ID in the status", s.InstanceID, m.cloud.Instance().ID)
		m.expect("secrets kept", len(m.cloud.SecretNames()), 3)
		sandbox.Await(t, "the console", func() bool { return strings.Contains(m.read("console"), "bootseed: "+s.Summary()+"\n") })
	}
	m.boot()
	expectRescue()

	m.cloud.Put(fakeaws.SecretsManager, stub.ChunkName(1), chunks[1])
	m.cloud.TakeAPICalls()
	expectRescue()
	m.restart()
	expectRescue()
	m.expectNoAPICalls()

	m.boot()
	m.expectServed(payload)
	m.expect("rescue", m.status().Rescue, false)
	m.awaitSecretsGone()
}

func TestWithNoIMDSTheTokenIsRefusedUntilItReturns(t *testing.T) {
	m := parallel(t)
	m.cloud.SetUserData([]byte(payload))
	m.fail(isIMDS, fakeaws.Respond(http.StatusForbidden, ""))
	m.boot()
	m.expectRefused(fault.IMDSDisabled)
	m.cloud.Intercept(nil)
	m.expectServed(payload)
}

func TestBootstrappedInstance(t *testing.T) {
	const cached, plain = "#cloud-config\n# cloud-init's copy\n", "#cloud-config\n# plain\n"
	remove := func(m *machine, name string) {
		if err := os.RemoveAll(m.path(name)); err != nil {
			m.Fatal(err)
		}
	}
	for name, c := range map[string]struct {
		arrange         func(*machine)
		served, warning string
	}{
		"reboot":                     {func(*machine) {}, payload, ""},
		"power cut before runcmd":    {func(m *machine) { remove(m, "var") }, payload, ""},
		"IMDS down":                  {func(m *machine) { m.fail(isIMDS, fakeaws.Drop) }, payload, "imds-unreachable"},
		"IMDS disabled":              {func(m *machine) { m.fail(isIMDS, fakeaws.Respond(403, "")) }, payload, "imds-disabled"},
		"IMDS fails user-data":       {func(m *machine) { m.fail(named("user-data"), fakeaws.Respond(500, "")) }, payload, "HTTP 500"},
		"IMDS fails one key":         {func(m *machine) { m.fail(named("meta-data/mac"), fakeaws.Respond(500, "")) }, payload, "HTTP 500"},
		"changed stub":               {func(m *machine) { m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(plain), 1) }, payload, "has changed"},
		"changed to a bad pointer":   {func(m *machine) { m.cloud.SetUserData([]byte("#bootseed\nnonsense")) }, payload, "has changed"},
		"changed to plain user-data": {func(m *machine) { m.cloud.SetUserData([]byte(plain)) }, plain, ""},
		"plain user-data, then IMDS down": {func(m *machine) {
			m.cloud.SetUserData([]byte(plain))
			m.boot()
			m.expectServed(plain)
			m.finishCloudInit(plain)
			m.fail(isIMDS, fakeaws.Respond(403, ""))
		}, plain, "imds-disabled"},
		"broken settings": {func(m *machine) { m.fault = fault.New(fault.ConfigInvalid, "bad", "mend") }, payload, "config-invalid: bad"},
		"lost state":      {func(m *machine) { remove(m, "state") }, cached, "user-data.txt"},
		"lost state and cache": {func(m *machine) {
			remove(m, "state")
			remove(m, "var/lib/cloud/instances/i-0123456789abcdef0/user-data.txt")
		}, "", "neither"},
		"damaged payload":        {func(m *machine) { m.write(m.stateFile("payload"), m.read(m.stateFile("payload"))+" ") }, cached, "is damaged"},
		"damaged meta-data":      {func(m *machine) { m.write(m.stateFile("machine"), "") }, payload, ""},
		"state of a new release": {func(m *machine) { m.write(m.stateFile("payload"), "bootseed-state 2 00\n") }, cached, "newer bootseed"},
	} {
		t.Run(name, func(t *testing.T) {
			m := parallel(t)
			m.bootstrap()
			m.stop()
			m.finishCloudInit(cached)
			c.arrange(m)
			m.boot()
			m.expectServed(c.served)
			m.expect("state", m.status().State, status.Ready)
			m.expect("has warnings", len(m.status().Warnings) > 0, c.warning != "")
			m.expectWarning(c.warning)
			m.stop()
			m.expectNoAPICalls()
		})
	}
}

func TestClonedDiskNeverGetsTheOldPayload(t *testing.T) {
	const own = "#cloud-config\n# the clone's own\n"
	m := parallel(t)
	m.bootstrap()
	m.stop()
	m.finishCloudInit(payload)
	old := m.stateFile("payload")
	m.write("sys/class/dmi/id/product_uuid", "ec2-second")
	m.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-clone" })
	m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(own), 1)

	m.fail(isIMDS, fakeaws.Respond(http.StatusForbidden, ""))
	m.boot()
	m.expectRefused(fault.IMDSDisabled)

	m.cloud.Intercept(nil)
	m.expectServed(own)
	m.expect("the old payload", m.read(old), "")
}

func TestOutageNeedsADMIIdentity(t *testing.T) {
	m := parallel(t)
	m.write("sys/class/dmi/id/product_uuid", "")
	m.bootstrap()
	m.fail(isIMDS, fakeaws.Respond(http.StatusForbidden, ""))
	m.boot()
	m.expectRefused(fault.IMDSDisabled)
}

func TestIMDSHasTheLastWordOnIdentity(t *testing.T) {
	const own = "#cloud-config\n# another instance, with the same DMI identity\n"
	m := parallel(t)
	m.bootstrap()
	m.cloud.Change(func(i *fakeaws.Instance) { i.ID = "i-other" })
	m.cloud.LaunchWithCAPA(fakeaws.SSM, []byte(own), 1)
	m.expectServed(own)
}

func TestBootstrappedInstanceIsRefusedRatherThanRescued(t *testing.T) {
	m := parallel(t)
	m.write("var/lib/cloud/instances/"+m.cloud.Instance().ID+"/sem/config_scripts_user", "")
	m.fail(named("user-data"), fakeaws.Respond(500, ""))
	m.settings.Deadline = time.Second
	m.boot()
	m.expectRefused(fault.IMDSUnreachable)
}

func TestUnreadablePayloadIsKeptWhenANewOneIsSaved(t *testing.T) {
	m := parallel(t)
	m.write(m.stateFile("payload"), "half of the only copy")
	m.bootstrap()
	m.expect("the unreadable file", m.read(m.stateFile("payload.unreadable")), "half of the only copy")
}
