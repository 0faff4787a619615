package store

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/dial"
)

// maxResponseBytes is far above any real answer: a value is 64 KiB at most.
const maxResponseBytes = 2 << 20

var errResponseTooLarge = errors.New("response too large")

// callKey finds the *call in a request's context.
type callKey struct{}

type httpClient struct {
	transport func() http.RoundTripper // lazy: loading CA roots is slow, and a reboot needs none
	proxyFor  func(*url.URL) (*url.URL, error)
}

func newTransport(settings config.AWS) http.RoundTripper {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(settings.CABundle)
	proxyFor := proxyFunc(settings)
	return &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
		DialContext:         dial.NewDialer(dial.Resolvers(settings.DNSServers)).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
		TLSHandshakeTimeout: callTimeout,
		MaxIdleConnsPerHost: 16,
		// Long enough for more chunks, a quick retry and often the deletes. A call
		// could hang on a connection from before the teardown of the temporary network.
		IdleConnTimeout: 2 * time.Second,
	}
}

// forget drops pooled connections, so that the next call finds its way afresh.
func (c *httpClient) forget() { (&http.Client{Transport: c.transport()}).CloseIdleConnections() }

// proxyFunc says which proxy, if any, carries a call. Loopback gets none, and
// IMDS has a client of its own that knows no proxy.
func proxyFunc(settings config.AWS) func(*url.URL) (*url.URL, error) {
	rules := httpproxy.FromEnvironment()
	if settings.Proxy != nil {
		rules = &httpproxy.Config{HTTPProxy: settings.Proxy.String(), HTTPSProxy: settings.Proxy.String()}
	}
	rules.NoProxy += "," + strings.Join(settings.NoProxy, ",")
	return rules.ProxyFunc()
}

// Do follows no redirect, and reads the whole body so that a broken
// connection is reported as one and not as a parse error.
func (c *httpClient) Do(request *http.Request) (*http.Response, error) {
	if call, ok := request.Context().Value(callKey{}).(*call); ok {
		call.Route = Route{request.URL.Host, request.URL.Scheme == "https"}
		if proxy, _ := c.proxyFor(request.URL); proxy != nil {
			call.Host += " through the proxy " + proxy.Host
		}
	}
	response, err := c.transport().RoundTrip(request)
	if err != nil {
		return nil, &transportError{err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	if err != nil {
		return nil, &transportError{err}
	} else if len(body) > maxResponseBytes {
		return nil, errResponseTooLarge
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// transportError marks a failure to get a whole HTTP response.
type transportError struct{ error }

func (e *transportError) Unwrap() error { return e.error }
