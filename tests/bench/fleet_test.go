//go:build bench

package bench

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"bootseed/internal/datasource"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/imds"
	"bootseed/internal/datasource/state"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/store"
	"bootseed/internal/tests/measure"
)

// The fleet runs the production gate, IMDS client, store client and SDK on a
// simulated clock. Its HTTP goes through memory, so nothing is sent anywhere.

const (
	fleetSize    = 1000
	chunksEach   = 3
	launchWindow = 10 * time.Second
)

type inMemory http.HandlerFunc

func (serve inMemory) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	serve(recorder, request)
	return recorder.Result(), nil
}

// quota is a token bucket that holds one second's worth.
type quota struct {
	limiter   *rate.Limiter
	calls     int
	lastGrant time.Time
}

func newQuota(perSecond int) *quota {
	return &quota{limiter: rate.NewLimiter(rate.Limit(perSecond), perSecond)}
}

// minimum is the least time in which the quota lets the whole fleet through.
func (q *quota) minimum() float64 { return fleetSize * chunksEach / float64(q.limiter.Limit()) }

// account is what the fleet shares.
type account struct {
	mu             sync.Mutex
	reads, deletes *quota
	ready          measure.Sample // seconds from the first launch
}

func (a *account) throttle(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
	if call.Service == fakeaws.IMDS {
		return nil
	}
	time.Sleep(20 * time.Millisecond)
	a.mu.Lock()
	defer a.mu.Unlock()
	q := map[bool]*quota{true: a.reads, false: a.deletes}[call.IsRead()]
	if q.calls++; !q.limiter.Allow() {
		return fakeaws.APIError(http.StatusBadRequest, "ThrottlingException", "Rate exceeded")
	}
	q.lastGrant = time.Now()
	return nil
}

// bootNode plays cloud-init's two stages, then waits for the node's deletions.
func (a *account) bootNode(t *testing.T, service, root string, start time.Time) {
	cloud, payload := fakeaws.New(), []byte("#cloud-config\nhostname: "+filepath.Base(root)+"\n")
	cloud.LaunchWithCAPA(service, payload, chunksEach)
	cloud.Intercept(a.throttle)
	enterStage := func(stage string) {
		path := filepath.Join(root, "run/cloud-init/status.json")
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(`{"v1": {"stage": "`+stage+`"}}`), 0o600) != nil {
			t.Error("cannot write " + path)
		}
	}
	enterStage("init-local")
	ctx, cancel := context.WithCancel(t.Context())
	upstream := imds.Over(inMemory(cloud.ServeIMDS), "http://imds.test")
	recorder := status.NewRecorder("bench", slog.New(slog.DiscardHandler), func(slog.Level, string) {})
	gate := datasource.NewGate(ctx, datasource.Options{
		Metadata: upstream, State: state.Dir(filepath.Join(root, "state")), Host: host.Host{Root: os.DirFS(root)},
		Store:  store.Over(func() http.RoundTripper { return inMemory(cloud.ServeAPI) }, config.AWS{Endpoint: "http://api.test"}, upstream.Role),
		Status: recorder, Deadline: config.Default().Deadline,
	})
	defer gate.Wait()
	defer cancel()

	snapshot, err := gate.Open(ctx)
	if err != nil {
		time.Sleep(2 * time.Second) // the real network comes up
		enterStage("init")
		snapshot, err = gate.Open(ctx)
	}
	if err != nil || !bytes.Equal(snapshot.UserData.Reveal(), payload) {
		t.Errorf("%s did not bootstrap: %s", root, recorder.Status().Summary())
		return
	}
	a.mu.Lock()
	a.ready = append(a.ready, time.Since(start).Seconds())
	a.mu.Unlock()
	for giveUp := time.After(24 * time.Hour); len(cloud.SecretNames()) > 0 || recorder.Status().PendingDeletes > 0; {
		select {
		case <-recorder.Changed():
		case <-giveUp:
			t.Errorf("%s never deleted %q", root, cloud.SecretNames())
			return
		}
	}
}

func TestFleet(t *testing.T) {
	for _, c := range []struct {
		service        string
		reads, deletes int
	}{{fakeaws.SSM, 40, 3}, {fakeaws.SecretsManager, 10000, 50}} {
		dir, launches := t.TempDir(), rand.New(rand.NewPCG(1, 1))
		synctest.Test(t, func(t *testing.T) {
			a, start := &account{reads: newQuota(c.reads), deletes: newQuota(c.deletes)}, time.Now()
			var fleet sync.WaitGroup
			for i := range fleetSize {
				delay := time.Duration(launches.Int64N(int64(launchWindow)))
				fleet.Go(func() {
					time.Sleep(delay)
					a.bootNode(t, c.service, filepath.Join(dir, fmt.Sprint("node-", i)), start)
				})
			}
			if fleet.Wait(); t.Failed() {
				return
			}
			t.Logf("%s: %d ready, seconds %v; %d reads", c.service, len(a.ready), a.ready, a.reads.calls)
			measure.Report(t, "  last ready against the quota's minimum, or the launch window", a.ready.Quantile(1)/max(a.reads.minimum(), launchWindow.Seconds()), "<=", 1.5)
			t.Logf("  all deleted after %.0f s (the quota's minimum: %.0f s); %d deletes", a.deletes.lastGrant.Sub(start).Seconds(), a.deletes.minimum(), a.deletes.calls)
		})
	}
}
