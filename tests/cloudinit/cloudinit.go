// Package cloudinit makes the requests that cloud-init's Ec2 datasource makes,
// with its reactions to errors, for tests too quick or too many for real boots.
// Like cloud-init, it fails open on user-data and closed on all else.
package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
)

const (
	version  = "/2021-03-23/"
	attempts = 6
	// cloud-init pauses for a second. Less makes it give up sooner, which is the harder case.
	pause = 5 * time.Millisecond
)

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Do makes one request, with headers given as name and value in turn.
func Do(ctx context.Context, method, url string, headers ...string) (code int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return 0, nil, err
	}
	return response.StatusCode, body, nil
}

// The IMDSv2 headers.
const (
	TokenHeader    = "X-aws-ec2-metadata-token"
	LifetimeHeader = "X-aws-ec2-metadata-token-ttl-seconds"
)

// Token asks until it is answered or ctx ends. Any refusal is final.
func Token(ctx context.Context, base string) (string, error) {
	for ctx.Err() == nil {
		code, body, err := Do(ctx, http.MethodPut, base+"/latest/api/token", LifetimeHeader, "21600")
		if code == http.StatusOK {
			return string(body), nil
		} else if err == nil {
			return "", fmt.Errorf("token refused with %d: %s", code, body)
		}
		time.Sleep(pause)
	}
	return "", ctx.Err()
}

// Result is what cloud-init would go on to boot with.
type Result struct {
	UserData []byte            // nil if there is none, or if it could not be read
	Leaves   map[string]string // by path below the API version
}

// InstanceID is the meta-data's instance ID.
func (r Result) InstanceID() string { return r.Leaves["meta-data/instance-id"] }

// Crawler is one stage of cloud-init.
type Crawler struct {
	Base string
	// Before, if set, is called ahead of each read.
	Before func(path string)
	token  string
}

// Crawl returns an error where cloud-init would find no datasource.
func (c Crawler) Crawl(ctx context.Context) (result Result, err error) {
	if c.token, err = Token(ctx, c.Base); err != nil {
		return result, err
	}
	result.UserData, _ = c.read(ctx, "user-data")
	result.Leaves = map[string]string{}
	if err := c.walk(ctx, "meta-data/", result.Leaves); err != nil {
		return Result{}, err
	}
	_ = c.walk(ctx, "dynamic/instance-identity", result.Leaves) // cloud-init does without
	return result, nil
}

var numberedKey = regexp.MustCompile(`^(\d+)=.*`)

func (c *Crawler) walk(ctx context.Context, directory string, leaves map[string]string) error {
	listing, err := c.read(ctx, directory)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(listing)) {
		entry := numberedKey.ReplaceAllString(strings.TrimSpace(line), "$1/openssh-key")
		path := strings.TrimSuffix(directory, "/") + "/" + entry
		var body []byte
		if strings.HasSuffix(entry, "/") {
			err = c.walk(ctx, path, leaves)
		} else if body, err = c.read(ctx, path); err == nil {
			leaves[path] = string(body)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Crawler) read(ctx context.Context, path string) ([]byte, error) {
	if c.Before != nil {
		c.Before(path)
	}
	var failures []error
	for range attempts {
		if c.token == "" {
			if code, token, _ := Do(ctx, http.MethodPut, c.Base+"/latest/api/token", LifetimeHeader, "21600"); code == http.StatusOK {
				c.token = string(token)
			}
		}
		bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
		code, body, err := Do(bounded, http.MethodGet, c.Base+version+path, TokenHeader, c.token)
		cancel()
		switch {
		case code == http.StatusOK:
			return body, nil
		case code == http.StatusNotFound && path == "user-data":
			return nil, nil
		case code == http.StatusUnauthorized:
			c.token = ""
		}
		failures = append(failures, fmt.Errorf("%s: HTTP %d, %v", path, code, err))
		time.Sleep(pause)
	}
	return nil, errors.Join(failures...)
}
