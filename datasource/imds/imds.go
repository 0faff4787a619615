// Package imds reads the real instance metadata service. It classifies errors
// and leaves retrying to its caller.
package imds

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"bootseed/internal/datasource/dial"
	"bootseed/internal/datasource/fault"
)

const (
	dialTimeout = 1500 * time.Millisecond // allows for one lost SYN
	// addressLead is all that a dead IPv4 address costs an IPv6-only instance.
	addressLead    = 25 * time.Millisecond
	requestTimeout = 3 * time.Second
	// UserData is the path of the user-data, for Get.
	UserData = "user-data"
)

// Client speaks IMDSv2 to whichever of its endpoints answers.
type Client struct {
	endpoints []*endpoint
	answering atomic.Pointer[endpoint] // nil until one has answered, and after it fails to
	role      roleCache
}

type endpoint struct {
	url string
	sdk *sdk.Client
}

// New returns a client for the explicit endpoint, or for both of IMDS's
// addresses if that is empty.
func New(explicit string) *Client {
	if explicit != "" {
		return Over(newTransport(), explicit)
	}
	return Over(newTransport(), "http://169.254.169.254", "http://[fd00:ec2::254]")
}

// newTransport has no proxy, and no idle connection that outlives cloud-init's temporary network.
func newTransport() *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		IdleConnTimeout:     250 * time.Millisecond,
		MaxIdleConnsPerHost: 8,
		DisableCompression:  true,
	}
}

// Over returns a client that sends through transport, to the first of urls that answers.
func Over(transport http.RoundTripper, urls ...string) *Client {
	c := &Client{}
	for _, address := range urls {
		c.endpoints = append(c.endpoints, &endpoint{address, sdk.New(sdk.Options{
			Endpoint:   address,
			HTTPClient: observer{transport},
			Retryer:    aws.NopRetryer{},
			// The v1 fallback would stick after one failure, such as "no route yet".
			EnableFallback: aws.FalseTernary,
			// AWS_EC2_METADATA_DISABLED is for the default credential chain, not for us.
			ClientEnableState: sdk.ClientEnabled,
		})})
	}
	return c
}

// Routable reports whether the kernel has a route to IMDS. It sends nothing.
func (c *Client) Routable() bool {
	for _, e := range c.endpoints {
		parsed, err := url.Parse(e.url)
		if err != nil {
			continue
		}
		ip, err := netip.ParseAddr(parsed.Hostname())
		if err != nil {
			return true // a name: only trying will tell
		}
		if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 80))); err == nil {
			conn.Close()
			return true
		}
	}
	return false
}

// Get reads UserData or a path under "meta-data/" or "dynamic/". found is
// false only if IMDS itself answered 404 for that path.
func (c *Client) Get(ctx context.Context, path string) (body []byte, found bool, err error) {
	candidates, lead := slices.Clone(c.endpoints), addressLead
	if known := slices.Index(candidates, c.answering.Load()); known >= 0 {
		candidates[0], candidates[known], lead = candidates[known], candidates[0], requestTimeout
	}
	problems := make([]string, len(c.endpoints))
	// Any HTTP answer ends the race: it comes from the IMDS that this instance has.
	got, err := dial.Race(ctx, candidates, lead, func(ctx context.Context, e *endpoint) (answer, error) {
		a := answer{from: e}
		var err error
		if a.body, err = e.read(context.WithValue(ctx, exchangeKey{}, &a.exchange), path); err != nil && a.status < http.StatusMultipleChoices {
			problems[slices.Index(c.endpoints, e)] = fmt.Sprintf("%s (%s)", e.url, dial.Describe(cmp.Or(a.err, err)))
			return answer{}, err
		}
		a.ok = err == nil
		return a, nil
	}, func(answer) {})
	c.answering.Store(got.from)
	switch {
	case err != nil:
		return nil, false, unreachable(strings.Join(problems, " or "))
	case got.ok, got.status == http.StatusNotFound && !got.onToken:
		return got.body, got.ok, nil
	case got.status == http.StatusForbidden && got.onToken:
		return nil, false, fault.New(fault.IMDSDisabled, "IMDS at "+got.from.url+" refused the token request with HTTP 403",
			"run aws ec2 modify-instance-metadata-options --http-endpoint enabled for this instance, then reboot")
	case got.onToken:
		path = "api/token"
	}
	return nil, false, unreachable(fmt.Sprintf("%s (HTTP %d for %s)", got.from.url, got.status, path))
}

// answer is how one endpoint answered a read.
type answer struct {
	exchange
	from *endpoint
	body []byte
	ok   bool
}

func (e endpoint) read(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if path == UserData {
		out, err := e.sdk.GetUserData(ctx, nil)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(out.Content)
	}
	if rest, ok := strings.CutPrefix(path, "dynamic"); ok {
		out, err := e.sdk.GetDynamicData(ctx, &sdk.GetDynamicDataInput{Path: rest})
		if err != nil {
			return nil, err
		}
		return io.ReadAll(out.Content)
	}
	out, err := e.sdk.GetMetadata(ctx, &sdk.GetMetadataInput{Path: strings.TrimPrefix(path, "meta-data")})
	if err != nil {
		return nil, err
	}
	return io.ReadAll(out.Content)
}

// exchange is the last HTTP exchange of one read. The SDK makes the token
// request within the read and hides how it failed, yet a 403 there means
// "disabled", and a 404 there does not mean "no user-data".
type exchange struct {
	status  int
	onToken bool
	err     error
}

type exchangeKey struct{}

// observer fills in the *exchange in a request's context. It follows no redirect.
type observer struct{ transport http.RoundTripper }

func (o observer) Do(request *http.Request) (*http.Response, error) {
	response, err := o.transport.RoundTrip(request)
	last := request.Context().Value(exchangeKey{}).(*exchange)
	if *last = (exchange{onToken: request.Method == http.MethodPut, err: err}); err == nil {
		last.status = response.StatusCode
	}
	return response, err
}

func unreachable(where string) error {
	return fault.New(fault.IMDSUnreachable, "cannot read IMDS at "+where,
		"check that the instance got a DHCP lease and that no firewall rule or route blocks the metadata address, then reboot")
}
