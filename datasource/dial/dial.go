// Package dial connects to AWS before the machine has DNS: cloud-init's
// temporary DHCP lease sets a route and nothing else.
package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

const (
	// resolverLead is all that a dead resolver costs.
	resolverLead = 25 * time.Millisecond
	// net/http goes on dialling after its request has given up.
	connectTimeout = 10 * time.Second
	addressLead    = 250 * time.Millisecond
)

// Dialer opens TCP connections, resolving names with its resolvers in order.
type Dialer struct {
	resolvers []Resolver
	connect   func(ctx context.Context, network, address string) (net.Conn, error)

	mu      sync.Mutex
	lookups map[question]*lookup
}

// NewDialer returns a dialer that is safe for concurrent use.
func NewDialer(resolvers []Resolver) *Dialer {
	return &Dialer{resolvers: resolvers, connect: (&net.Dialer{Timeout: connectTimeout}).DialContext, lookups: map[question]*lookup{}}
}

// DialContext has the signature that http.Transport wants.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	} else if _, err := netip.ParseAddr(host); err == nil {
		return d.connect(ctx, network, address)
	}
	quickest, err := d.quickestAnswer(ctx, host)
	if err != nil {
		return nil, err
	}
	// A slower resolver that was ahead in line may hold the only usable answer,
	// such as a private endpoint's, so it gets its turn if this one does not connect.
	turns := []int{quickest}
	for earlier := range quickest {
		turns = append(turns, earlier)
	}
	var mu sync.Mutex
	var connectErr error // says more than a slower resolver's silence
	conn, err := Race(ctx, turns, addressLead, func(ctx context.Context, resolver int) (net.Conn, error) {
		addresses, err := d.ask(ctx, question{resolver, host})
		if err != nil {
			return nil, err
		}
		conn, err := Race(ctx, addresses, addressLead, func(ctx context.Context, ip netip.Addr) (net.Conn, error) {
			return d.connect(ctx, network, net.JoinHostPort(ip.Unmap().String(), port))
		}, closeLate)
		mu.Lock()
		defer mu.Unlock()
		connectErr = err
		return conn, err
	}, closeLate)
	if err == nil {
		return conn, nil
	}
	return nil, errors.Join(connectErr, err)
}

func closeLate(conn net.Conn) { conn.Close() }

// Describe puts a transport error in fixed words. The error's own text is not
// safe to show: net/http quotes the bytes of a malformed response.
func Describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return "no answer in time"
	}
	return "the connection broke or the answer was malformed"
}
