package doctor

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// environment maps a variable to its value and the file that set it.
type environment map[string]setting

var proxyAssignment = regexp.MustCompile(`(?i)\b((?:http|all|no)_proxy)=(?:"([^"]*)"|'([^']*)'|([^"']*)["'](?:\s|$)|([^\s"']*))`)

// absorb reads NAME=VALUE words, quoted as systemd or a shell would have them.
func (e environment) absorb(file, text string) {
	for line := range strings.Lines(withoutComments(text)) {
		for len(line) > 0 {
			at := proxyAssignment.FindStringSubmatchIndex(line)
			if at == nil {
				break
			}
			value, end := string(proxyAssignment.ExpandString(nil, "$2$3$4$5", line, at)), at[1]
			if quotedWord := at[0] > 0 && strings.ContainsRune(`"'`, rune(line[at[0]-1])); at[8] >= 0 && !quotedWord {
				value, _, _ = strings.Cut(value, " ") // that quote mark was a later word's
				end = at[8] + len(value)
			}
			e[line[at[2]:at[3]]], line = setting{file, value}, line[end:]
		}
	}
}

// capturer returns the variable with which Python's requests would send a
// loopback request to a proxy. Lower case wins, and *. patterns mean nothing.
func (e environment) capturer() (name string) {
	exempt := slices.ContainsFunc(strings.Split(cmp.Or(e["no_proxy"].value, e["NO_PROXY"].value), ","), func(entry string) bool {
		entry = strings.TrimSpace(entry)
		block, err := netip.ParsePrefix(entry)
		return entry == "127.0.0.1" || entry == "127.0.0.1:169" || entry == "*" || err == nil && block.Contains(netip.MustParseAddr("127.0.0.1"))
	})
	for _, name := range []string{"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"} {
		if e[name].value != "" && !exempt {
			return name
		}
	}
	return ""
}

func (s Subject) checkProxy(c check) {
	const fix = "add 127.0.0.1 to no_proxy in the same place; localhost is not enough"
	managerFiles := s.Files.glob("/usr/lib/systemd/system.conf.d/*.conf", "/etc/systemd/system.conf", "/etc/systemd/system.conf.d/*.conf")
	// These are the units that make cloud-init's requests, before and after 24.3.
	for _, unit := range []string{"cloud-init-main.service", "cloud-init-local.service", "cloud-init.service", "cloud-init-hotplugd.service"} {
		variables := environment{}
		for _, each := range slices.Concat(s.settings("DefaultEnvironment", managerFiles), s.unitSettings(unit, "Environment")) {
			variables.absorb(each.file, each.value)
		}
		for _, each := range s.unitSettings(unit, "EnvironmentFile") {
			file := strings.TrimPrefix(each.value, "-")
			variables.absorb(file, s.Files.text(file))
		}
		if name := variables.capturer(); name != "" && len(s.inUnitPath(unit)) > 0 {
			c.add(Error, name+" in "+variables[name].file+" makes "+unit+" send its requests for bootseed to a proxy", fix)
			break
		}
	}
	login := environment{}
	login.absorb("/etc/environment", s.Files.text("/etc/environment"))
	if name := login.capturer(); name != "" {
		c.add(Warning, name+" in /etc/environment does not affect the boot, but curl and cloud-init run by hand would go to a proxy", fix)
	}
	c.passed("no proxy variable captures cloud-init's requests to loopback")
}
