package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"

	"bootseed/internal/datasource/config"
)

func (s Subject) checkConfig(c check) {
	if s.ConfigFault != nil {
		c.add(Error, s.ConfigFault.Message, s.ConfigFault.Hint)
		return
	}
	if s.Config.AWS.CABundle == nil && len(s.Files.glob("/etc/ssl/certs/*.crt", "/etc/ssl/certs/*.pem", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")) == 0 {
		c.add(Error, "the image has no CA certificates, so TLS to AWS would fail", "install ca-certificates, or set ca_bundle in "+config.DefaultPath)
	}
	if dir := s.Config.StateDir; !s.serviceMayWrite(dir) {
		c.add(Warning, "bootseed.service may not write to state_dir "+dir+", so it would save nothing and delete nothing", "add ReadWritePaths="+dir+" with systemctl edit bootseed")
	}
	if dir := path.Dir(s.Config.Textfile); s.Config.Textfile != "" && !s.serviceMayWrite(dir) {
		c.add(Warning, "bootseed.service may not write the textfile in "+dir, "add ReadWritePaths="+dir+" with systemctl edit bootseed")
	}
	if s.Files.exists(config.DefaultPath) {
		c.passed("%s is valid", config.DefaultPath)
	} else {
		c.passed("there is no %s, so the defaults apply", config.DefaultPath)
	}
}

func (s Subject) serviceMayWrite(dir string) bool {
	allowed := s.unitSettings("bootseed.service", "ReadWritePaths")
	for _, each := range allowed {
		for _, prefix := range strings.Fields(each.value) {
			if strings.HasPrefix(dir+"/", path.Clean(strings.TrimLeft(prefix, "-+"))+"/") {
				return true
			}
		}
	}
	return len(allowed) == 0 // no unit, which has its own finding
}

var (
	enforcing  = regexp.MustCompile(`(?mi)^\s*SELINUX\s*=\s*"?enforcing`)
	selinuxOff = regexp.MustCompile(`\b(selinux|enforcing)=0\b`)
)

func (s Subject) checkSELinux(c check) {
	configured := enforcing.MatchString(s.Files.text("/etc/selinux/config"))
	if off, _ := s.kernelArgument(selinuxOff); configured && off == "" || s.Running && s.Files.text("/sys/fs/selinux/enforce") == "1" {
		c.add(Warning, "SELinux is enforcing, and bootseed has no policy and has not been tried under it",
			"boot one instance and look for denials with ausearch -m avc, or set SELINUX=permissive in /etc/selinux/config")
	}
	c.passed("SELinux is not enforcing")
}

func (s Subject) checkLeftovers(c check) {
	secret, perhapsSecret, consequence := Error, Warning, ", which would be baked into the image"
	if s.Running {
		secret, perhapsSecret, consequence = Note, Note, ", which an image of this instance would have too"
	}
	instances := path.Join(s.Config.StateDir, "instances")
	if _, err := os.ReadDir(s.Files.Path(instances)); errors.Is(err, fs.ErrPermission) {
		c.add(Warning, "cannot look into "+s.Config.StateDir, "run doctor with sudo")
	}
	for _, dir := range s.Files.glob(instances + "/*") {
		if len(s.Files.glob(dir+"/*payload*")) > 0 {
			c.add(secret, dir+" has a saved payload"+consequence, "run bootseed clean before imaging")
		} else if !s.Running {
			c.add(Warning, dir+" has an instance's meta-data"+consequence, "run bootseed clean before imaging")
		}
	}
	for _, file := range s.Files.glob("/etc/secret-userdata.txt*", "/etc/cloud/cloud.cfg.d/99_kubeadm_bootstrap.cfg") {
		c.add(secret, file+" has a payload that CAPA's boothook fetched"+consequence, "remove that file before imaging")
	}
	for _, file := range s.Files.glob("/var/lib/cloud/instances/*/user-data.txt") {
		if info, err := os.Stat(s.Files.Path(file)); err == nil && info.Size() > 0 {
			c.add(perhapsSecret, file+" has cloud-init's copy of the user-data"+consequence, "run cloud-init clean --logs before imaging, as image-builder does at its end")
		}
	}
	c.passed("no saved payload or user-data is on the disk")
}
