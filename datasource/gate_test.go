package datasource_test

import (
	"context"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

// These tests are about when the gate answers. They run on a fake clock, which
// rules out sockets; package daemon's tests cover the same paths over HTTP.

const (
	deadline = 5 * time.Minute
	payload  = "#cloud-config\n"
)

// world is IMDS, the store and the machine.
type world struct {
	*testing.T
	noRoute, treeBroken atomic.Bool
	storeFault          atomic.Pointer[fault.Fault]
	deletes, crawls     atomic.Int32
	files               fstest.MapFS
	gate                *datasource.Gate
	status              *status.Recorder

	mu      sync.Mutex
	console []string
}

type fakeIMDS struct{ *world }

func (f fakeIMDS) Routable() bool { return !f.noRoute.Load() }

func (f fakeIMDS) Get(_ context.Context, path string) ([]byte, bool, error) {
	if f.noRoute.Load() || f.treeBroken.Load() && path == "meta-data/" {
		return nil, false, fault.New(fault.IMDSUnreachable, "down", "wait")
	}
	if path == "meta-data/" {
		f.crawls.Add(1)
	}
	body, found := map[string][]byte{
		"meta-data/": []byte("instance-id"), "meta-data/instance-id": []byte("i-1"),
		"user-data": fakeaws.NewStub(fakeaws.SecretsManager, "eu-west-1", "x", 1).UserData(),
	}[path]
	return body, found, nil
}

type fakeStore struct {
	*world
	datasource.Store // TagKeys is not used
}

func (fakeStore) WarmUp()                          {}
func (fakeStore) FetchCredentials(context.Context) {}

func (f fakeStore) Get(context.Context, userdata.Ref) (secret.Bytes, error) {
	if cause := f.storeFault.Load(); cause != nil {
		return secret.Bytes{}, cause
	}
	return secret.New(fakeaws.Gzip([]byte(payload))), nil
}

func (f fakeStore) Delete(context.Context, userdata.Ref) error {
	if cause := f.storeFault.Load(); cause != nil {
		return cause
	}
	f.deletes.Add(1)
	return nil
}

func simulate(t *testing.T, arrange, scenario func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, files: fstest.MapFS{}}
		w.enterStage("init")
		arrange(w)
		w.status = status.NewRecorder("test", slog.New(slog.DiscardHandler), func(_ slog.Level, line string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.console = append(w.console, line)
		})
		w.gate = datasource.NewGate(t.Context(), datasource.Options{
			Metadata: fakeIMDS{w}, Store: fakeStore{world: w}, State: state.Dir(t.TempDir()),
			Host: host.Host{Root: w}, Status: w.status, Deadline: deadline,
		})
		t.Cleanup(w.gate.Wait)
		scenario(w)
	})
}

func (w *world) enterStage(stage string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files["run/cloud-init/status.json"] = &fstest.MapFile{Data: []byte(`{"v1": {"stage": "` + stage + `"}}`)}
}

// Open makes the world the machine's root file system.
func (w *world) Open(name string) (fs.File, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.files.Open(name)
}

func (w *world) breakStore(code fault.Code) { w.storeFault.Store(fault.New(code, "broken", "mend it")) }

func (w *world) consoleLines(prefix string) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, line := range w.console {
		if strings.HasPrefix(line, prefix) {
			count++
		}
	}
	return count
}

// expectAnswer asks for a token, and wants an instance ID or a refusal's code
// after a wait within the bounds.
func (w *world) expectAnswer(want string, earliest, latest time.Duration) {
	w.Helper()
	start := time.Now()
	var got string
	if snapshot, err := w.gate.Open(w.Context()); err != nil {
		got = string(fault.From(err).Code)
	} else {
		got = snapshot.MetaData.InstanceID()
	}
	if waited := time.Since(start); got != want || waited < earliest || waited > latest {
		w.Fatalf("got %s after %v, want %s after %v to %v", got, waited, want, earliest, latest)
	}
}

func TestLocalStageIsSentBackAndTheNetworkStageServed(t *testing.T) {
	simulate(t, func(w *world) { w.enterStage("init-local"); w.breakStore(fault.DNSFailed) }, func(w *world) {
		for range 2 { // one request for each NIC
			w.expectAnswer("dns-failed", 10*time.Second, 10*time.Second)
		}
		w.enterStage("init")
		w.storeFault.Store(nil)
		w.expectAnswer("i-1", 0, 0)
	})
}

func TestNetworkStageGetsAWholeDeadlineThenRescue(t *testing.T) {
	for _, networkTakes := range []time.Duration{time.Second, 2 * deadline} {
		simulate(t, func(w *world) { w.enterStage("init-local"); w.breakStore(fault.AccessDenied) }, func(w *world) {
			w.expectAnswer("access-denied", 10*time.Second, 10*time.Second)
			time.Sleep(networkTakes)
			if state := w.status.Status().State; state != status.Waiting {
				w.Errorf("%s before the real network has been tried", state)
			}
			w.enterStage("init")
			w.expectAnswer("i-1-rescue", deadline, deadline)
			if failures := w.consoleLines("failed: "); failures != 1 {
				w.Errorf("%d failures announced, want 1", failures)
			}
			w.storeFault.Store(nil)
			w.enterStage("init-local") // run by hand, later in the same boot
			w.expectAnswer("i-1-rescue", 0, 0)
			if w.deletes.Load() != 0 {
				w.Error("rescue deleted a secret")
			}
		})
	}
}

func TestWhatTimeCannotMendIsRescuedAtOnceEvenInTheLocalStage(t *testing.T) {
	simulate(t, func(w *world) { w.enterStage("init-local"); w.breakStore(fault.PayloadTooLarge) }, func(w *world) {
		w.expectAnswer("i-1-rescue", 0, 0)
	})
}

func TestBootstrappedInstanceIsNotSentBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.enterStage("init-local")
		w.files["var/lib/cloud/instances/i-1/sem/config_scripts_user"] = &fstest.MapFile{}
		w.treeBroken.Store(true)
	}, func(w *world) {
		time.AfterFunc(time.Minute, func() { w.treeBroken.Store(false) })
		w.expectAnswer("i-1", time.Minute, time.Minute+5*time.Second)
	})
}

func TestDeadlineStartsWithTheNetwork(t *testing.T) {
	simulate(t, func(w *world) { w.noRoute.Store(true) }, func(w *world) {
		time.Sleep(2 * deadline)
		if s := w.status.Status(); s.State != status.Waiting || len(s.Retries) != 0 || s.Error.Code != fault.IMDSUnreachable {
			w.Errorf("before there is a route: %+v", s)
		}
		w.expectAnswer("imds-unreachable", deadline, deadline)
	})
}

func TestLongWaitIsReportedWhileItLasts(t *testing.T) {
	simulate(t, func(w *world) { w.breakStore(fault.Throttled) }, func(w *world) {
		for _, step := range []struct {
			pause   time.Duration
			reports int
		}{{9 * time.Second, 0}, {2 * time.Second, 1}, {time.Minute, 3}} {
			time.Sleep(step.pause)
			if got := w.consoleLines("waiting: throttled: broken. Fix: mend it."); got != step.reports {
				w.Fatalf("%d reports, want %d", got, step.reports)
			}
		}
		w.storeFault.Store(nil)
		time.Sleep(deadline)
		if w.consoleLines("waiting") != 3 || w.consoleLines("ready") != 1 {
			w.Errorf("after the wait, the console has %q", w.console)
		}
	})
}

func TestDeletionHasNoDeadline(t *testing.T) {
	for _, code := range []fault.Code{fault.EndpointUnreachable, fault.AccessDenied} {
		simulate(t, func(*world) {}, func(w *world) {
			synctest.Wait()
			w.breakStore(code)
			w.expectAnswer("i-1", 0, 0)
			time.Sleep(24 * time.Hour)
			if s := w.status.Status(); s.PendingDeletes != 1 || len(s.Warnings) != 1 || s.State != status.Ready || s.Error != nil {
				w.Errorf("after a day: %+v", s)
			}
			w.storeFault.Store(nil)
			time.Sleep(time.Hour)
			if s := w.status.Status(); w.deletes.Load() != 1 || s.PendingDeletes != 0 || len(s.Warnings) != 0 {
				w.Errorf("after the fix: %d deletes, %+v", w.deletes.Load(), s)
			}
		})
	}
}

func TestOnlyTheBootsFirstRequestTakesAnEarlierCrawl(t *testing.T) {
	simulate(t, func(w *world) { w.enterStage("init-local") }, func(w *world) {
		for request, want := range []int32{1, 2, 3} {
			time.Sleep(time.Second)
			if w.expectAnswer("i-1", 0, 0); w.crawls.Load() != want {
				w.Errorf("%d crawls after request %d, want %d", w.crawls.Load(), request+1, want)
			}
		}
	})
}
