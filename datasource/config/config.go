// Package config loads and validates bootseed's settings.
package config

import (
	"errors"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"time"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/yamlfile"
)

const (
	// DefaultPath is the optional settings file.
	DefaultPath = "/etc/bootseed/config.yaml"
	// MaxDeadline stays below timeout and max_wait in the cloud-init drop-in.
	MaxDeadline = 10 * time.Minute
)

// Config is the daemon's settings. docs/reference.md describes each.
type Config struct {
	Listen       string
	IMDSEndpoint string // empty: both IMDS addresses
	StateDir     string
	Deadline     time.Duration
	Textfile     string
	AWS          AWS
}

// AWS says how to reach the AWS APIs.
type AWS struct {
	Endpoint               string // for each API that has none of its own
	SecretsManagerEndpoint string
	SSMEndpoint            string
	EC2Endpoint            string
	Proxy                  *url.URL
	CABundle               []byte // PEM, trusted beside the system's roots
	FIPS, DualStack        bool
	DNSServers             []netip.AddrPort
}

// Default returns the settings of a machine with no settings file.
func Default() Config {
	return Config{Listen: "127.0.0.1:169", StateDir: "/var/lib/bootseed", Deadline: 5 * time.Minute}
}

// Load reads the file at path, or the optional DefaultPath if path is empty.
// With a fault it still returns usable settings, the file's valid keys
// included, because the daemon must listen in order to say what is wrong.
func Load(path string) (Config, *fault.Fault) {
	c := Default()
	optional := path == ""
	if optional {
		path = DefaultPath
	}
	text, err := os.ReadFile(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, fault.New(fault.ConfigInvalid, "cannot read the settings: "+err.Error(),
			"make "+path+" a readable file, then reboot")
	}
	root, err := yamlfile.Parse(text)
	if err == nil {
		err = yamlfile.Fields(root, c.keys())
	}
	if err != nil {
		return c, fault.New(fault.ConfigInvalid, path+": "+err.Error(),
			"correct or remove "+path+", here and in the image, then reboot")
	}
	return c, nil
}
