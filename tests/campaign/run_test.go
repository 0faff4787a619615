//go:build campaign

package campaign

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const canary = "CANARY-7c24e0"

// run is one instance's life: two boots in a storm, then a calm one. The seed
// fixes the plan and each call's fault; the scheduler still varies the timing.
type run struct {
	*testing.T
	seed   uint64
	ledger *ledger
	random *rand.Rand

	dir     string
	payload []byte
	chunks  [][]byte
	cloud   *fakeaws.Cloud

	process sync.Mutex // guards daemon's process, and storm
	daemon  *sandbox.Daemon
	storm   *storm
}

func newRun(t *testing.T, binary string, seed uint64, l *ledger) *run {
	r := &run{T: t, seed: seed, ledger: l, random: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), cloud: fakeaws.New()}
	r.payload = []byte("#cloud-config\n")
	for range 1 + r.random.IntN(400) {
		r.payload = fmt.Appendf(r.payload, "# %s %x\n", canary, r.random.Uint64())
	}
	service, count := pick(r.random, fakeaws.SecretsManager, fakeaws.SSM), 2+r.random.IntN(6)
	r.cloud.LaunchWithCAPA(service, r.payload, count)
	r.chunks = fakeaws.Split(service, r.payload, count)
	endpoints, err := r.cloud.Listen()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(endpoints.Close)

	r.daemon = &sandbox.Daemon{
		Binary: binary, IMDS: endpoints.IMDS, API: endpoints.API, StateDir: r.path("state"),
		Args: []string{"--console", r.path("console")},
		// Each run has a boot ID of its own, which a reboot changes.
		Wrapper: []string{"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /proc/sys/kernel/random/boot_id; exec "$@"`, r.path("boot-id")},
		// With no socket held for it, a dead daemon refuses connections.
		Listen: pick(r.random, "", fmt.Sprintf("127.1.%d.%d:169", seed>>8&0xff, seed&0xff)),
	}
	return r
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *run) path(name string) string { return filepath.Join(r.dir, name) }

func (r *run) breaks(p promise, detail string) {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.ledger.broken[p] = append(r.ledger.broken[p], fmt.Sprintf("seed %d: %s", r.seed, detail))
}

func (r *run) play() {
	r.ledger.count("runs")
	growDisk := r.makeDisk()
	for range 2 {
		r.boot(newStorm(r), "3s", func() {
			// As cloud-init's local and network stages would.
			if r.crawl() == "" {
				r.crawl()
			}
			// Deletions and late kills happen now.
			time.Sleep(time.Duration(r.random.IntN(300)) * time.Millisecond)
		})
	}
	growDisk()
	r.boot(&storm{run: r}, "20s", func() {
		if got := r.crawl(); got != eventServed {
			r.breaks(neverRecovered, "the last crawl ended with: "+got)
			return
		}
		r.daemon.AwaitStatus(r, "the deletions", func(s status.Status) bool { return s.PendingDeletes == 0 })
		if left := r.cloud.SecretNames(); len(left) > 0 {
			r.breaks(neverRecovered, fmt.Sprint("never deleted: ", left))
		}
	})
}

// makeDisk gives one run in four a file system with too little room, or barely enough.
func (r *run) makeDisk() (grow func()) {
	if r.random.IntN(4) > 0 {
		return func() {}
	}
	mount := func(flags uintptr, options string) {
		if err := syscall.Mount("tmpfs", r.path("state"), "tmpfs", flags, options); err != nil {
			r.Fatal(err)
		}
	}
	if err := os.Mkdir(r.path("state"), 0o700); err != nil {
		r.Fatal(err)
	}
	mount(0, fmt.Sprintf("mode=700,size=%dk,nr_inodes=%d", 4*(1+r.random.IntN(4)), 2+r.random.IntN(6)))
	r.Cleanup(func() { _ = syscall.Unmount(r.path("state"), syscall.MNT_DETACH) })
	write(r.T, r.path("state/filler"), "takes a page")
	return func() { mount(syscall.MS_REMOUNT, "size=1m,nr_inodes=100") }
}

// boot runs cloudInit against a daemon in a storm, then cuts the daemon off.
func (r *run) boot(s *storm, deadline string, cloudInit func()) {
	write(r.T, r.path("boot-id"), fmt.Sprint(r.random.Uint64()))
	r.cloud.Intercept(s.intercept)
	r.process.Lock()
	r.storm, r.daemon.Settings = s, "deadline: "+deadline+"\ntextfile: "+r.path("bootseed.prom")+"\n"
	r.daemon.Start(r)
	url := r.daemon.URL
	r.process.Unlock()

	cloudInit()

	s.end()
	for _, route := range []string{"/status", "/metrics"} {
		_, body, _ := cloudinit.Do(r.Context(), http.MethodGet, url+route)
		r.checkForLeak(route, body)
	}
	r.daemon.Stop(syscall.SIGKILL)
	if bytes.Contains(r.daemon.Log.Bytes(), []byte("no space left on device")) {
		r.ledger.count(eventDiskFull)
	}
	r.checkForLeak("the log", r.daemon.Log.Bytes())
	r.daemon.Log.Reset()
	r.checkFiles()
}

// crawl returns eventServed, eventRescued, or "" if cloud-init failed closed.
func (r *run) crawl() (outcome string) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	r.process.Lock()
	crawler := cloudinit.Crawler{Base: r.daemon.URL, Before: r.storm.beforeRead}
	r.process.Unlock()
	wasSaved := r.isSaved()
	result, err := crawler.Crawl(ctx)
	r.storm.revive()
	switch id := r.cloud.Instance().ID; {
	case err != nil:
		r.checkForLeak("a refusal", []byte(err.Error()))
		if strings.Contains(err.Error(), "HTTP 409") {
			r.ledger.count(eventGuarded)
		}
		r.ledger.count("crawl: failed closed")
		return ""
	case result.InstanceID() == id && bytes.Equal(result.UserData, r.payload):
		outcome = eventServed
	case result.InstanceID() == id+"-rescue" && bytes.Contains(result.UserData, []byte("bootseed: failed: ")):
		outcome = eventRescued
		r.checkForLeak("rescue's user-data", result.UserData)
		if wasSaved {
			r.breaks(rescuedWhenSafe, string(result.UserData))
		}
	default:
		outcome = "crawl: wrong"
		r.breaks(metaDataAlone, fmt.Sprintf("%s got %d bytes of user-data", result.InstanceID(), len(result.UserData)))
	}
	r.ledger.count(outcome)
	return outcome
}

// isSaved reads the state file without the daemon's own code.
func (r *run) isSaved() bool {
	file, _ := os.ReadFile(r.path("state/instances/" + r.cloud.Instance().ID + "/payload"))
	_, body, _ := bytes.Cut(file, []byte("\n"))
	var saved struct {
		UserData []byte `json:"user_data"`
	}
	return json.Unmarshal(body, &saved) == nil && bytes.Equal(saved.UserData, r.payload)
}

func (r *run) checkForLeak(where string, text []byte) {
	encode := base64.StdEncoding.EncodeToString
	for _, secret := range []string{canary, encode(r.payload)[:40], encode(r.chunks[1])[:8], fakeaws.SecretAccessKey} {
		if bytes.Contains(text, []byte(secret)) {
			r.breaks(leaked, "in "+where)
		}
	}
}

func (r *run) checkFiles() {
	_ = filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if err == nil && !info.IsDir() && (info.Mode().Perm()&0o077 != 0 || !strings.HasPrefix(path, r.path("state"))) {
			content, _ := os.ReadFile(path)
			r.checkForLeak(path, content)
		}
		return nil
	})
}
