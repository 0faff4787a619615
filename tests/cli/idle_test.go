package cli

import (
	"net/http"
	"reflect"
	"sync/atomic"
	"syscall"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const quickExit = "idle_exit: 1s\n"

func (p program) expectCrawl(d *sandbox.Daemon) {
	p.Helper()
	if result, err := (cloudinit.Crawler{Base: d.URL}).Crawl(p.Context()); err != nil || string(result.UserData) != payload {
		p.Fatalf("got %q, %v", result.UserData, err)
	}
}

func testIdleExit(p program) {
	cloud, d := p.daemon()
	cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 3)
	d.Settings = quickExit
	d.Start(p)
	p.expectCrawl(d)
	before := d.AwaitStatus(p, "the deletions", func(s status.Status) bool { return s.PendingDeletes == 0 })

	// Scrapes neither keep the payload in memory, nor get lost: the socket queues them for the next process.
	var failedScrapes atomic.Int32
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
				if code, _, _ := cloudinit.Do(p.Context(), http.MethodGet, d.URL+"/metrics"); code != http.StatusOK {
					failedScrapes.Add(1)
				}
			}
		}
	}()
	sandbox.Await(p, "the exit", d.Exited)
	if ended := d.Stop(syscall.SIGTERM); !ended.Success() {
		p.Errorf("it ended with %v", ended)
	}
	var calls atomic.Int32
	cloud.Intercept(func(fakeaws.Call, http.HandlerFunc) http.HandlerFunc { calls.Add(1); return nil })
	d.Start(p)
	close(stop)
	<-stopped
	after := d.AwaitStatus(p, "the status", func(status.Status) bool { return true })
	if !reflect.DeepEqual(after, before) || calls.Load() > 0 || failedScrapes.Load() > 0 {
		p.Errorf("%d calls and %d failed scrapes; the status went from %+v to %+v", calls.Load(), failedScrapes.Load(), before, after)
	}
	p.expectCrawl(d)
}

func testNoIdleExit(p program) {
	start := func(arrange func(*fakeaws.Cloud, *sandbox.Daemon)) *sandbox.Daemon {
		cloud, d := p.daemon()
		cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 1)
		d.Settings = quickExit
		arrange(cloud, d)
		d.Start(p)
		return d
	}
	busy := map[string]*sandbox.Daemon{
		"deletions pending":      start(func(c *fakeaws.Cloud, _ *sandbox.Daemon) { c.SetPolicy(fakeaws.Call.IsRead) }),
		"payload only in memory": start(func(_ *fakeaws.Cloud, d *sandbox.Daemon) { d.StateDir = p.file("not a directory") }),
		"never":                  start(func(_ *fakeaws.Cloud, d *sandbox.Daemon) { d.Settings = "idle_exit: never\n" }),
	}
	for _, d := range busy {
		p.expectCrawl(d)
	}
	busy["waiting"] = start(func(c *fakeaws.Cloud, _ *sandbox.Daemon) { c.SetPolicy(fakeaws.Call.IsDelete) })
	busy["no socket to start it again"] = start(func(c *fakeaws.Cloud, d *sandbox.Daemon) { c.SetUserData(nil); d.Listen = "127.0.0.1:0" })

	// By the time that two have exited in turn, the others have had their chance.
	for range 2 {
		sandbox.Await(p, "an idle one to exit", start(func(c *fakeaws.Cloud, _ *sandbox.Daemon) { c.SetUserData(nil) }).Exited)
	}
	for name, d := range busy {
		if d.Exited() {
			p.Errorf("%s: the daemon exited", name)
		}
	}
}
