package doctor

import (
	"regexp"
	"slices"
	"strings"
)

func (s Subject) inCloudInit(name string) []string {
	return s.Files.glob("/usr/lib/python*/*-packages/cloudinit/"+name, "/usr/local/lib/python*/*-packages/cloudinit/"+name)
}

var (
	versionLine = regexp.MustCompile(`(?m)^(?:__VERSION__|UPSTREAM_VERSION) = ["'](\d+\.[\d.]+)`)
	offSwitch   = regexp.MustCompile(`\bcloud-init=disabled\b`)
	dsArgument  = regexp.MustCompile(`(?:^|[\s"'])(?:ci\.ds|ci\.datasource|ds)=([\w-]+)`)
)

func (s Subject) checkCloudInit(c check) {
	sources := s.inCloudInit("sources/DataSourceEc2.py")
	if len(sources) == 0 {
		c.add(Error, "cloud-init is not installed, or has no Ec2 datasource", "install cloud-init; an Ignition image cannot use bootseed")
		return
	}
	version := "of unknown version"
	for _, file := range s.inCloudInit("*version*.py") {
		if match := versionLine.FindStringSubmatch(s.Files.text(file)); match != nil {
			version = match[1]
		}
	}
	// By the code and not the number, because Amazon added tokens to its 19.3.
	if !strings.Contains(s.Files.text(sources[0]), "api/token") {
		c.add(Error, "cloud-init "+version+" does not ask for an IMDSv2 token, so bootseed would refuse it", "install cloud-init 20.4 or later")
	} else if strings.HasPrefix(version, "1") {
		c.add(Warning, "cloud-init "+version+" is older than any that bootseed has been booted with", "boot one instance before the fleet, or install cloud-init 20.4 or later")
	}
	if s.Files.exists("/etc/cloud/cloud-init.disabled") {
		c.add(Error, "/etc/cloud/cloud-init.disabled turns cloud-init off", "remove that file")
	}
	if file, _ := s.kernelArgument(offSwitch); file != "" {
		c.add(Error, "cloud-init=disabled in "+file+" turns cloud-init off", "remove it from the kernel command line")
	}
	if unit := "cloud-init-local.service"; s.masked(unit) || !s.wanted(unit, "*") {
		c.add(Error, unit+" is not enabled", "run systemctl unmask "+unit+", then systemctl enable "+unit)
	}
	c.passed("cloud-init %s is installed and enabled", version)
}

// kernelArgument looks through the places that set the kernel's command line.
func (s Subject) kernelArgument(pattern *regexp.Regexp) (file string, match []string) {
	files := s.Files.glob("/etc/default/grub", "/etc/default/grub.d/*.cfg", "/etc/kernel/cmdline", "/boot/loader/entries/*.conf")
	if s.Running {
		files = []string{"/proc/cmdline"}
	}
	for _, file := range slices.Backward(files) {
		if match := pattern.FindStringSubmatch(withoutComments(s.Files.text(file))); match != nil {
			return file, match
		}
	}
	return "", nil
}

var comment = regexp.MustCompile(`(?m)(^|[ \t])#.*$`)

func withoutComments(text string) string { return comment.ReplaceAllString(text, "") }

var errorsIgnored = regexp.MustCompile(`(?m)^ERROR_ON_USER_DATA_FAILURE\s*=\s*False`)

func (s Subject) checkPatches(c check) {
	for _, file := range s.inCloudInit("feature*.py") {
		if errorsIgnored.MatchString(s.Files.text(file)) {
			c.add(Warning, file+" makes cloud-init ignore user-data that it cannot load", "remove its ERROR_ON_USER_DATA_FAILURE = False, as the bootseed role does")
		}
	}
	for _, file := range s.inCloudInit("sources/DataSourceEc2Kubernetes.py") {
		c.add(Warning, file+" is image-builder's datasource, which runs CAPA's boothook", "remove that file, as the bootseed role does")
	}
	c.passed("cloud-init has none of image-builder's patches")
}
