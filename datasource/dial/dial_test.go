package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestResolversAndTheirOrder(t *testing.T) {
	names := func(resolvers []Resolver) (all []string) {
		for _, resolver := range resolvers {
			all = append(all, resolver.Name)
		}
		return all
	}
	if got := names(Resolvers(nil)); !slices.Equal(got, []string{"the system resolver", "169.254.169.253:53", "[fd00:ec2::253]:53"}) {
		t.Errorf("by default: %q", got)
	}
	if got := names(Resolvers([]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")})); !slices.Equal(got, []string{"127.0.0.1:53"}) {
		t.Errorf("configured servers must be the only ones: %q", got)
	}
}

// connection notes the address that it was made to.
type connection struct {
	net.Conn
	address string
}

func (connection) Close() error { return nil }

// The clock is fake and so are the connections: nothing here is sent.
func TestWhichAnswerIsUsed(t *testing.T) {
	const never, first, second, silent, refusing = time.Hour, "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"
	var lookups atomic.Int32
	answering := func(after time.Duration, addresses ...string) Resolver {
		return Resolver{"fake", func(ctx context.Context, _ string) (ips []netip.Addr, err error) {
			lookups.Add(1)
			select {
			case <-ctx.Done():
			case <-time.After(after):
			}
			for _, address := range addresses {
				ips = append(ips, netip.MustParseAddr(address))
			}
			return ips, ctx.Err()
		}}
	}
	for name, c := range map[string]struct {
		resolvers   []Resolver
		want        string
		takes       time.Duration
		wantOnRetry string
	}{
		"a prompt first wins":              {[]Resolver{answering(time.Millisecond, first), answering(0, second)}, first, time.Millisecond, first},
		"a broken first costs nothing":     {[]Resolver{answering(0), answering(0, second)}, second, 0, second},
		"a dead first costs its lead":      {[]Resolver{answering(never, first), answering(0, second)}, second, resolverLead, second},
		"a slow first wins the retry":      {[]Resolver{answering(time.Second, first), answering(0, second)}, second, resolverLead, first},
		"a slow first has the usable one":  {[]Resolver{answering(time.Second, first), answering(0, silent)}, first, time.Second, first},
		"a late first is still heard":      {[]Resolver{answering(3*time.Second, first), answering(0)}, first, 3 * time.Second, first},
		"the next address after a refusal": {[]Resolver{answering(0, refusing, "::ffff:"+first)}, first, 0, first},
		"a first that answers is believed": {[]Resolver{answering(0, refusing), answering(0, second)}, "connection refused", 0, "connection refused"},
		"the refusal, and not the silence": {[]Resolver{answering(never), answering(0, refusing)}, "connection refused", lookupTimeout, "connection refused"},
		"none":                             {[]Resolver{answering(never), answering(0)}, "no name", lookupTimeout, "no name"},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := NewDialer(c.resolvers)
			d.connect = func(ctx context.Context, _, address string) (net.Conn, error) {
				switch host, _, _ := net.SplitHostPort(address); host {
				case silent:
					<-ctx.Done()
					return nil, ctx.Err()
				case refusing:
					return nil, syscall.ECONNREFUSED
				default:
					return connection{address: host}, nil
				}
			}
			dial := func() string {
				conn, err := d.DialContext(t.Context(), "tcp", "a.test:443")
				if _, failed := errors.AsType[*LookupError](err); failed {
					return "no name"
				} else if err != nil {
					return Describe(err)
				}
				return conn.(connection).address
			}
			lookups.Store(0)
			start := time.Now()
			var all sync.WaitGroup
			for range 16 {
				all.Go(func() {
					if got := dial(); got != c.want || time.Since(start) != c.takes {
						t.Errorf("%s: got %s after %v", name, got, time.Since(start))
					}
				})
			}
			if all.Wait(); name == "a prompt first wins" && lookups.Load() != 1 {
				t.Errorf("%s: %d lookups for 16 connections", name, lookups.Load())
			}
			time.Sleep(lookupTimeout)
			if got := dial(); got != c.wantOnRetry {
				t.Errorf("%s: got %s on a retry", name, got)
			}
			time.Sleep(lookupTimeout)
		})
	}
}
