package config

import (
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/yamlfile"
)

var hostPattern = regexp.MustCompile(`^(\*|(\*\.)?[\w.:\[\]-]+)$`)

// Each setter leaves its setting alone if the value is wrong.

func (c *Config) keys() yamlfile.Keys {
	return yamlfile.Keys{
		"listen":        yamlfile.Text(c.SetListen),
		"imds_endpoint": yamlfile.Text(c.SetIMDSEndpoint),
		"aws_endpoint":  yamlfile.Text(endpointSetter(&c.AWS.Endpoint)),
		"state_dir":     yamlfile.Text(pathSetter(&c.StateDir)),
		"deadline":      yamlfile.Text(c.SetDeadline),
		"idle_exit":     yamlfile.Text(c.setIdleExit),
		"textfile":      yamlfile.Text(pathSetter(&c.Textfile)),
		"proxy":         yamlfile.Text(c.setProxy),
		"ca_bundle":     yamlfile.Text(pathSetter(&c.AWS.CABundlePath)),
		"no_proxy":      yamlfile.List(yamlfile.Text(c.addNoProxy)),
		"fips":          yamlfile.Bool(&c.AWS.FIPS),
		"dual_stack":    yamlfile.Bool(&c.AWS.DualStack),
		"dns_servers":   yamlfile.List(yamlfile.Text(c.addDNSServer)),
		"endpoints": func(node *yaml.Node) error {
			return yamlfile.Fields(node, yamlfile.Keys{
				"secretsmanager": yamlfile.Text(endpointSetter(&c.AWS.SecretsManagerEndpoint)),
				"ssm":            yamlfile.Text(endpointSetter(&c.AWS.SSMEndpoint)),
				"ec2":            yamlfile.Text(endpointSetter(&c.AWS.EC2Endpoint)),
			})
		},
	}
}

// SetListen sets the address that the daemon serves on.
func (c *Config) SetListen(value string) error {
	if port, ok := strings.CutPrefix(value, "localhost:"); ok {
		value = "127.0.0.1:" + port
	}
	_, err := netip.ParseAddrPort(value)
	if err == nil {
		c.Listen = value
	}
	return yamlfile.Require(err == nil, "an IP address and port, such as 127.0.0.1:169")
}

// SetIMDSEndpoint makes value the only IMDS address tried.
func (c *Config) SetIMDSEndpoint(value string) error {
	return endpointSetter(&c.IMDSEndpoint)(value)
}

// OverrideAWSEndpoint sends every AWS API to value, whatever the file said.
func (c *Config) OverrideAWSEndpoint(value string) error {
	if err := endpointSetter(&c.AWS.Endpoint)(value); err != nil {
		return err
	}
	c.AWS.SecretsManagerEndpoint, c.AWS.SSMEndpoint, c.AWS.EC2Endpoint = "", "", ""
	return nil
}

// SetStateDir sets the state directory, relative to the working directory.
func (c *Config) SetStateDir(value string) error {
	if value != "" {
		c.StateDir = value
	}
	return yamlfile.Require(value != "", "a directory")
}

// SetDeadline sets how long a boot waits for what time can mend.
func (c *Config) SetDeadline(value string) error {
	deadline, err := time.ParseDuration(strings.ReplaceAll(value, " ", ""))
	valid := err == nil && deadline > 0 && deadline <= MaxDeadline
	if valid {
		c.Deadline = deadline
	}
	return yamlfile.Require(valid, fmt.Sprintf("a duration with its unit, such as 90s or 5m, and at most %.0fm", MaxDeadline.Minutes()))
}

func (c *Config) setIdleExit(value string) error {
	idle, err := time.ParseDuration(strings.ReplaceAll(value, " ", ""))
	valid := strings.EqualFold(value, "never") || err == nil && idle >= time.Second
	if valid {
		c.IdleExit = idle
	}
	return yamlfile.Require(valid, "never, or a duration with its unit, of 1s or more")
}

func (c *Config) setProxy(value string) error {
	proxy, valid := parseHTTPURL(value)
	if valid {
		c.AWS.Proxy = proxy
	}
	return yamlfile.Require(valid, "a URL such as http://proxy.example:3128")
}

// addNoProxy also takes a comma-separated list, as pasted from NO_PROXY.
func (c *Config) addNoProxy(value string) error {
	for _, entry := range strings.Fields(strings.ReplaceAll(value, ",", " ")) {
		if _, err := netip.ParsePrefix(entry); err != nil && !hostPattern.MatchString(entry) {
			return yamlfile.Require(false, "a list of hosts, domains such as .amazonaws.com, or CIDR ranges, with no scheme or path")
		}
		c.AWS.NoProxy = append(c.AWS.NoProxy, entry)
	}
	return nil
}

func (c *Config) addDNSServer(value string) error {
	server, err := netip.ParseAddrPort(value)
	if ip, bareErr := netip.ParseAddr(value); bareErr == nil {
		server, err = netip.AddrPortFrom(ip, 53), nil
	}
	if err == nil {
		c.AWS.DNSServers = append(c.AWS.DNSServers, server)
	}
	return yamlfile.Require(err == nil, "a list of IP addresses, each with an optional port")
}

func endpointSetter(target *string) func(string) error {
	return func(value string) error {
		endpoint, valid := parseHTTPURL(value)
		if valid = valid && endpoint.User == nil; valid {
			*target = value
		}
		return yamlfile.Require(valid, "a URL that starts with https:// or http:// and has no user name")
	}
}

func pathSetter(target *string) func(string) error {
	return func(value string) error {
		if filepath.IsAbs(value) {
			*target = value
		}
		return yamlfile.Require(filepath.IsAbs(value), "an absolute path")
	}
}

func parseHTTPURL(value string) (*url.URL, bool) {
	parsed, err := url.Parse(value)
	return parsed, err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
