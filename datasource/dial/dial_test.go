package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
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

func TestWhichResolverAnswers(t *testing.T) {
	const never = time.Hour
	answering := func(after time.Duration, address string) Resolver {
		return Resolver{"fake", func(ctx context.Context, _ string) ([]netip.Addr, error) {
			select {
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-time.After(after):
				ip, err := netip.ParseAddr(address)
				return []netip.Addr{ip}, err
			}
		}}
	}
	for name, c := range map[string]struct {
		dialer Dialer
		want   string
		takes  time.Duration
	}{
		"a slow first beats a quick second": {Dialer{answering(time.Second, "127.0.0.1"), answering(0, "127.0.0.2")}, "127.0.0.1", time.Second},
		"a broken first costs nothing":      {Dialer{answering(0, "fails"), answering(0, "127.0.0.2")}, "127.0.0.2", 0},
		"a silent first costs its lead":     {Dialer{answering(never, "127.0.0.1"), answering(0, "127.0.0.2")}, "127.0.0.2", resolverLead},
		"a late first is still heard":       {Dialer{answering(3*time.Second, "127.0.0.1"), answering(0, "fails")}, "127.0.0.1", 3 * time.Second},
		"none":                              {Dialer{answering(never, ""), answering(0, "fails")}, "", lookupTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			got, err := c.dialer.lookup(t.Context(), "a.test")
			_, failed := errors.AsType[*LookupError](err)
			if failed != (c.want == "") || !failed && got[0].String() != c.want || time.Since(start) != c.takes {
				t.Errorf("%s: got %v, %v after %v", name, got, err, time.Since(start))
			}
		})
	}
}

func TestNextAddressIsTriedWhenOneRefuses(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	conn, err := Dialer{{"fake", func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("::ffff:127.0.0.1")}, nil
	}}}.DialContext(t.Context(), "tcp", "a.test:"+port)
	if err != nil || conn.RemoteAddr().String() != listener.Addr().String() {
		t.Fatalf("got %v, %v", conn, err)
	}
	conn.Close()
}
