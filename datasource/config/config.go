// Package config loads and validates bootseed's settings.
package config

import (
	"crypto/x509"
	"errors"
	"fmt"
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
	IdleExit     time.Duration // 0: never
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
	NoProxy                []string // hosts, domains and CIDR ranges
	CABundlePath           string
	CABundle               []byte // PEM, trusted beside the system's roots
	FIPS, DualStack        bool
	DNSServers             []netip.AddrPort
}

// Default returns the settings of a machine with no settings file.
func Default() Config {
	return Config{Listen: "127.0.0.1:169", StateDir: "/var/lib/bootseed", Deadline: 5 * time.Minute, IdleExit: 30 * time.Second}
}

// Load reads the file at path, or the optional DefaultPath if path is empty.
// With a fault it still returns usable settings, the file's valid keys
// included, because the daemon must listen in order to say what is wrong.
func Load(path string) (Config, *fault.Fault) { return LoadFrom(os.ReadFile, path) }

// ReadFile reads the settings file and the files that it names.
type ReadFile func(path string) ([]byte, error)

// LoadFrom is Load for the files of another machine, such as an image.
func LoadFrom(read ReadFile, path string) (Config, *fault.Fault) {
	optional := path == ""
	if optional {
		path = DefaultPath
	}
	text, err := read(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return Default(), nil
	} else if err != nil {
		return Default(), fault.New(fault.ConfigInvalid, "cannot read the settings: "+err.Error(),
			"make "+path+" a readable file, then reboot")
	}
	c, err := Parse(text)
	if err == nil {
		err = c.AWS.loadCABundle(read)
	}
	if err != nil {
		return c, fault.New(fault.ConfigInvalid, path+": "+err.Error(),
			"correct or remove "+path+", here and in the image, then reboot")
	}
	return c, nil
}

// Parse reads a settings file's text, and no file that it names.
func Parse(text []byte) (Config, error) {
	c := Default()
	root, err := yamlfile.Parse(text)
	if err == nil {
		err = yamlfile.Fields(root, c.keys())
	}
	return c, err
}

// IsKey reports whether the settings file has a top-level key of that name.
func IsKey(name string) bool { return new(Config).keys()[name] != nil }

func (a *AWS) loadCABundle(read ReadFile) error {
	if a.CABundlePath == "" {
		return nil
	}
	pem, err := read(a.CABundlePath)
	if err != nil {
		return fmt.Errorf("ca_bundle cannot be read: %w", err)
	} else if pem = yamlfile.Normalise(pem); !x509.NewCertPool().AppendCertsFromPEM(pem) {
		return fmt.Errorf("ca_bundle must be a file of PEM certificates, and %s has none", a.CABundlePath)
	}
	a.CABundle = pem
	return nil
}
