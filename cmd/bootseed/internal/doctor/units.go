package doctor

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

const program = "/usr/bin/bootseed"

// inUnitPath lists matches in systemd's directories, those of /etc last.
func (s Subject) inUnitPath(pattern string) []string {
	return s.Files.glob("/lib/systemd/system/"+pattern, "/usr/lib/systemd/system/"+pattern, "/etc/systemd/system/"+pattern)
}

func (s Subject) masked(unit string) bool {
	return s.Files.link("/etc/systemd/system/"+unit) == "/dev/null"
}

func (s Subject) wanted(unit, by string) bool { return len(s.inUnitPath(by+".wants/"+unit)) > 0 }

// setting is one assignment in a systemd file.
type setting struct{ file, value string }

func (s Subject) settings(key string, files []string) (found []setting) {
	assignment := regexp.MustCompile(`(?m)^[ \t]*` + key + `[ \t]*=(.*)$`)
	for _, file := range files {
		for _, match := range assignment.FindAllStringSubmatch(strings.ReplaceAll(s.Files.text(file), "\\\n", " "), -1) {
			if value := strings.TrimSpace(match[1]); value != "" {
				found = append(found, setting{file, value})
			} else {
				found = nil // an empty value resets the list
			}
		}
	}
	return found
}

// unitSettings reads a key from a unit's file and then its drop-ins.
func (s Subject) unitSettings(unit, key string) []setting {
	files := s.inUnitPath(unit)
	files = files[max(0, len(files)-1):]
	dropIns := map[string]string{} // by name, since one hides another of the same
	kind := path.Ext(unit)
	for _, directory := range []string{kind[1:], strings.SplitAfter(unit, "-")[0] + kind, unit} {
		for _, file := range s.inUnitPath(directory + ".d/*.conf") {
			dropIns[path.Base(file)] = file
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	return s.settings(key, files)
}

func (s Subject) checkUnits(c check) {
	for _, unit := range []string{"bootseed.socket", "bootseed.service"} {
		switch {
		case s.masked(unit):
			c.add(Error, unit+" is masked", "run systemctl unmask "+unit)
		case len(s.inUnitPath(unit)) == 0:
			c.add(Error, unit+" is not installed", "install the bootseed package")
		case !s.wanted(unit, "cloud-init-local.service"):
			c.add(Error, unit+" is not enabled, so nothing starts it for cloud-init-local.service", reinstall)
		}
	}
	c.passed("bootseed.socket and bootseed.service are enabled")
}

// architecture reads an ELF header. It is empty for anything else.
func (s Subject) architecture(file string) string {
	header := s.Files.head(file, 20)
	if len(header) < 20 || !bytes.HasPrefix(header, []byte("\x7fELF")) {
		return ""
	}
	machine := binary.LittleEndian.Uint16(header[18:])
	return cmp.Or(map[uint16]string{62: "amd64", 183: "arm64"}[machine], fmt.Sprint("ELF machine ", machine))
}

func (s Subject) checkBinary(c check) {
	ours := s.architecture(program)
	images := cmp.Or(s.architecture("/usr/lib/systemd/systemd"), s.architecture("/lib/systemd/systemd"))
	switch {
	case ours == "":
		c.add(Error, program+" is missing or is not a Linux program", "install the bootseed package")
	case images == "":
		c.add(Error, "the image has no systemd", "use an image that boots with systemd")
	case ours != images:
		c.add(Error, fmt.Sprintf("%s is built for %s, but the image is %s", program, ours, images), "install the "+images+" package")
	default:
		c.passed("%s is built for %s, as the image is", program, ours)
	}
}
