//go:build campaign

// Package campaign boots the real binary through seeded storms of faults, and
// checks the promises that must hold whatever happens. Run it with "make campaign".
package campaign

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

var (
	runs      = flag.Uint64("runs", 1000, "how many runs")
	firstSeed = flag.Uint64("seed", 1, "the first run's seed; each run adds one")
)

// Runs mostly wait, so many fit on a small machine.
const concurrentRuns = 16

// promise is something that must never happen.
type promise string

const (
	deletedUnsaved  promise = "secret deleted without a durable copy"
	metaDataAlone   promise = "meta-data served without its user-data"
	leaked          promise = "canary leaked"
	rescuedWhenSafe promise = "rescue with the payload saved"
	neverRecovered  promise = "no full bootstrap once the faults had stopped"
)

// ledger collects the results of all runs.
type ledger struct {
	mu     sync.Mutex
	counts map[string]int
	broken map[promise][]string
}

func (l *ledger) count(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[event]++
}

func (l *ledger) has(p promise) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.broken[p]) > 0
}

// withBinary builds bootseed and runs body in a sandbox.
func withBinary(t *testing.T, buildFlags func() []string, body func(binary string)) {
	const variable = "BOOTSEED_CAMPAIGN_BINARY"
	if !sandbox.Inside() {
		t.Setenv(variable, sandbox.Build(t, t.TempDir(), buildFlags()...))
	}
	sandbox.Run(t, func() { body(os.Getenv(variable)) }, fmt.Sprint("-runs=", *runs), fmt.Sprint("-seed=", *firstSeed))
}

func asShipped() []string { return nil }

func campaign(t *testing.T, binary string, count uint64, stopAt promise) *ledger {
	l := &ledger{counts: map[string]int{}, broken: map[promise][]string{}}
	var group errgroup.Group
	group.SetLimit(concurrentRuns)
	for seed := *firstSeed; seed < *firstSeed+count && !l.has(stopAt); seed++ {
		group.Go(func() error {
			t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) { newRun(t, binary, seed, l).play() })
			return nil
		})
	}
	_ = group.Wait()
	return l
}

func TestCampaign(t *testing.T) {
	withBinary(t, asShipped, func(binary string) {
		l := campaign(t, binary, *runs, "")
		for _, event := range slices.Sorted(maps.Keys(l.counts)) {
			t.Logf("%6d %s", l.counts[event], event)
		}
		for p, cases := range l.broken {
			t.Errorf("%s, %d times; the first: %s", p, len(cases), cases[0])
		}
		for _, event := range requiredEvents {
			if l.counts[event] == 0 && *runs >= 100 {
				t.Errorf("the campaign never had: %s", event)
			}
		}
	})
}

// TestCampaignCatchesSabotage shows that the campaign can fail.
func TestCampaignCatchesSabotage(t *testing.T) {
	const beforeSave = "\tdefer r.Status.Time(status.PhaseSave)()\n"
	for name, c := range map[string]struct {
		file, old, new string
		breaks         promise
	}{
		"delete-before-save": {"datasource/firstboot.go", beforeSave,
			"for _, ref := range payload.Delete { _ = r.Store.Delete(ctx, ref) }\n" + beforeSave, deletedUnsaved},
		"delete-after-failed-save": {"datasource/firstboot.go", "return data, nil, nil", "return data, payload.Delete, nil", deletedUnsaved},
		"no-listing-guard":         {"datasource/server/ec2.go", "return g.gotUserData", "return true", metaDataAlone},
		"payload-in-a-warning": {"datasource/firstboot.go", beforeSave,
			`r.Status.Warn("debug", "%s", payload.UserData.Reveal())` + "\n" + beforeSave, leaked},
	} {
		t.Run(name, func(t *testing.T) {
			withBinary(t, func() []string { return overlay(t, c.file, c.old, c.new) }, func(binary string) {
				if l := campaign(t, binary, 300, c.breaks); !l.has(c.breaks) {
					t.Errorf("the campaign missed it: %v", l.counts)
				} else {
					t.Logf("%s: %.120s", c.breaks, l.broken[c.breaks][0])
				}
			})
		})
	}
}

// overlay returns the flags that build with one edit, leaving the source alone.
func overlay(t *testing.T, file, old, new string) []string {
	original, _ := filepath.Abs(filepath.Join("../..", file))
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), old) != 1 {
		t.Fatalf("%s must hold %q exactly once: %v", file, old, err)
	}
	edited, index := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
	mapping, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: edited}})
	write(t, edited, strings.Replace(string(source), old, new, 1))
	write(t, index, string(mapping))
	return []string{"-overlay", index}
}

func write(t *testing.T, path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// kill -9 leaves the page cache intact, so it cannot show a missing fsync.
// The order of system calls can.
func TestPayloadIsFlushedBeforeTheTokenAndTheDelete(t *testing.T) {
	withBinary(t, asShipped, func(binary string) {
		cloud, trace := fakeaws.New(), filepath.Join(t.TempDir(), "trace")
		endpoints, err := cloud.Listen()
		if err != nil {
			t.Fatal(err)
		}
		cloud.LaunchWithCAPA(fakeaws.SecretsManager, []byte("#cloud-config\n"), 1)
		d := &sandbox.Daemon{Binary: binary, IMDS: endpoints.IMDS, API: endpoints.API, Listen: "127.0.0.1:169",
			Wrapper: []string{"strace", "-Df", "-y", "-s", "2000", "-e", "trace=fsync,write,/rename", "-o", trace}}
		d.Start(t)
		if _, err := cloudinit.Token(t.Context(), d.URL); err != nil {
			t.Fatal(err)
		}
		d.AwaitStatus(t, "the delete", func(s status.Status) bool { return s.PendingDeletes == 0 })
		calls, _ := os.ReadFile(trace)
		at := func(pattern string) int {
			found := regexp.MustCompile(pattern).FindIndex(calls)
			if found == nil {
				t.Fatalf("no call matches %s", pattern)
			}
			return found[0]
		}
		flushed := []int{at(`fsync\(.*/\.payload`), at(`rename.*/payload"`), at(`fsync\(.*/instances/i-\w+>`), at(`fsync\(.*/instances>`)}
		if !slices.IsSorted(append(flushed, min(at(`(?i)200 OK.*token-ttl-seconds`), at(`DeleteSecret`)))) {
			t.Errorf("the calls are out of order:\n%s", calls)
		}
	})
}
