// Package dial connects to AWS before the machine has DNS: cloud-init's
// temporary DHCP lease sets a route and nothing else.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"
)

const (
	// A slow custom resolver may hold the only usable answer (a private
	// endpoint), so it gets a long lead over the VPC resolver.
	resolverLead  = 1500 * time.Millisecond
	lookupTimeout = 4 * time.Second
	addressLead   = 250 * time.Millisecond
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

// Dialer opens TCP connections, resolving names with its resolvers in order.
type Dialer []Resolver

// DialContext has the signature that http.Transport wants.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addresses, err := d.lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	return race(ctx, addresses, addressLead, func(ctx context.Context, ip netip.Addr) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip.Unmap().String(), port))
	}, func(late net.Conn) { late.Close() })
}

func (d Dialer) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := race(ctx, d, resolverLead, func(ctx context.Context, r Resolver) ([]netip.Addr, error) {
		return r.Lookup(ctx, host)
	}, func([]netip.Addr) {})
	if err != nil || len(addresses) == 0 {
		failure := &LookupError{Host: host}
		for _, resolver := range d {
			failure.Tried = append(failure.Tried, resolver.Name)
		}
		return nil, failure
	}
	return addresses, nil
}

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
