package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"
)

const (
	lookupTimeout = 4 * time.Second
	// answerLifetime lets a retry use the answer of a resolver that was slow.
	answerLifetime = 15 * time.Second
)

// Resolver is one way to look up a name.
type Resolver struct {
	Name   string // for messages
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Resolvers returns the configured servers if there are any, and otherwise the
// system's resolver followed by the VPC's.
func Resolvers(configured []netip.AddrPort) []Resolver {
	var resolvers []Resolver
	if len(configured) == 0 {
		system := &net.Resolver{PreferGo: true}
		resolvers = []Resolver{{"the system resolver", func(ctx context.Context, host string) ([]netip.Addr, error) {
			return system.LookupNetIP(ctx, "ip", host)
		}}}
		configured = []netip.AddrPort{
			netip.MustParseAddrPort("169.254.169.253:53"),
			netip.MustParseAddrPort("[fd00:ec2::253]:53"),
		}
	}
	for _, server := range configured {
		resolvers = append(resolvers, serverResolver(server))
	}
	return resolvers
}

func serverResolver(server netip.AddrPort) Resolver {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
	return Resolver{server.String(), func(ctx context.Context, host string) ([]netip.Addr, error) {
		if strings.Contains(host, ".") && !strings.HasSuffix(host, ".") {
			host += "." // skip the search list, which may date from the image build
		}
		return resolver.LookupNetIP(ctx, "ip", host)
	}}
}

// LookupError says that no resolver knew a name.
type LookupError struct {
	Host  string
	Tried []string
}

func (e *LookupError) Error() string {
	return fmt.Sprintf("cannot resolve %s with %s", e.Host, strings.Join(e.Tried, ", "))
}

// question is a name put to one of the dialer's resolvers.
type question struct {
	resolver int
	host     string
}

// lookup is shared by all the connections that want its answer.
type lookup struct {
	done      chan struct{}
	addresses []netip.Addr
	expires   time.Time // zero if there was no answer
}

var errNoAddress = errors.New("no address")

// quickestAnswer returns the first resolver to know host, each having a lead over the next.
func (d *Dialer) quickestAnswer(ctx context.Context, host string) (resolver int, err error) {
	failure, order := &LookupError{Host: host}, make([]int, len(d.resolvers))
	for i, each := range d.resolvers {
		order[i], failure.Tried = i, append(failure.Tried, each.Name)
	}
	resolver, err = Race(ctx, order, resolverLead, func(ctx context.Context, resolver int) (int, error) {
		_, err := d.ask(ctx, question{resolver, host})
		return resolver, err
	}, func(int) {})
	if err != nil {
		return 0, failure
	}
	return resolver, nil
}

func (d *Dialer) ask(ctx context.Context, q question) ([]netip.Addr, error) {
	l := d.lookupFor(q)
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-l.done:
	}
	if len(l.addresses) == 0 {
		return nil, errNoAddress
	}
	return l.addresses, nil
}

// lookupFor returns a lookup that is under way or still fresh, or else starts one.
func (d *Dialer) lookupFor(q question) *lookup {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := d.lookups[q]; l != nil {
		select {
		case <-l.done:
			if time.Now().Before(l.expires) {
				return l
			}
		default:
			return l
		}
	}
	l := &lookup{done: make(chan struct{})}
	d.lookups[q] = l
	go func() {
		defer close(l.done)
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		if addresses, err := d.resolvers[q.resolver].Lookup(ctx, q.host); err == nil && len(addresses) > 0 {
			l.addresses, l.expires = addresses, time.Now().Add(answerLifetime)
		}
	}()
	return l
}
