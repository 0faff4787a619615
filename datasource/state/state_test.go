package state_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// testdata/v1 pins format 1. Never regenerate it: nodes hold files like these.
func TestFormatOneOpensWhole(t *testing.T) {
	instance := state.Dir("testdata/v1").Instance("i-1")
	refs := []userdata.Ref{
		{Store: userdata.SecretsManager, Name: "a-0", Region: "eu-west-1", Endpoint: "https://vpce.test"},
		{Store: userdata.SSM, Name: "/b/0", Region: "us-east-1"},
	}
	expect := func(got any, err error, want any) {
		t.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, %v; want %#v", got, err, want)
		}
	}
	payload, err := instance.LoadPayload()
	if payload == nil {
		t.Fatal(err)
	}
	expect([]any{string(payload.UserData.Reveal()), payload.Source, payload.OriginSHA256, payload.Delete}, err,
		[]any{"#cloud-config\n", userdata.SourceCAPA, "ab12", refs})
	machine, err := instance.LoadMachine()
	expect(machine, err, &state.Machine{DMI: "ec2-uuid", MetaData: metadata.Tree{"meta-data/instance-id": []byte("i-1")}, Passthrough: true})
	deleted, err := instance.LoadDeleted()
	expect(deleted, err, refs[1:])
	rescue, err := instance.LoadRescue()
	expect(rescue, err, &state.Rescue{BootID: "boot", Source: userdata.SourcePointer, Cause: *fault.New(fault.Throttled, "why", "fix")})
	idle, err := state.Dir("testdata/v1").LoadIdle()
	expect(idle, err, &state.Idle{Circumstances: "boot", Status: status.Status{State: status.Ready, InstanceID: "i-1", Warnings: []string{"w"}}})
}

func TestAnyDamageIsNoticed(t *testing.T) {
	whole, err := os.ReadFile("testdata/v1/instances/i-1/payload")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "instances/i-1/payload")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	for i := range whole {
		flipped := []byte(string(whole))
		flipped[i] ^= 1
		for _, damaged := range [][]byte{whole[:i], flipped} {
			if err := os.WriteFile(path, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			if payload, err := state.Dir(dir).Instance("i-1").LoadPayload(); payload != nil || err == nil || !strings.Contains(err.Error(), path) {
				t.Fatalf("damage at byte %d gave %v, %v", i, payload, err)
			}
		}
	}
}

func TestDiscardOthersAlsoClearsInterruptedWrites(t *testing.T) {
	dir := state.Dir(t.TempDir())
	for _, id := range []string{"i-1", "i-2"} {
		if err := dir.Instance(id).SavePayload(state.Payload{}); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(string(dir), "instances/i-1/.payload123"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := dir.DiscardOthers("i-1"); err != nil {
		t.Fatal(err)
	}
	if left, _ := filepath.Glob(filepath.Join(string(dir), "instances/*/*")); len(left) != 1 || !strings.HasSuffix(left[0], "i-1/payload") {
		t.Errorf("left %q", left)
	}
}
