// Package doctor says whether an image will boot through bootseed, and on an
// instance, which hop to the secret fails. It changes nothing.
package doctor

import (
	"fmt"
	"slices"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
)

// Severity says what a finding means for the image.
type Severity string

// The severities, as the JSON spells them.
const (
	OK      Severity = "ok"
	Note    Severity = "note"
	Warning Severity = "warning"
	Error   Severity = "error" // it would not boot, or would give away a secret
)

// Finding is the result of one check. Its fields are released interface.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix,omitempty"`
}

// Report is the JSON of "bootseed doctor".
type Report struct {
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// check adds findings under one name.
type check struct {
	name   string
	report *Report
}

func (r *Report) check(name string) check { return check{name, r} }

func (c check) add(severity Severity, message, fix string) {
	c.report.Findings = append(c.report.Findings, Finding{c.name, severity, fault.Printable(message), fault.Printable(fix)})
	c.report.OK = c.report.OK && severity != Error
}

// passed adds an OK, unless the check has already found a problem.
func (c check) passed(format string, args ...any) {
	if !slices.ContainsFunc(c.report.Findings, func(f Finding) bool { return f.Check == c.name && f.Severity != OK }) {
		c.add(OK, fmt.Sprintf(format, args...), "")
	}
}

// Subject is what to examine.
type Subject struct {
	Files Tree
	// Running says that it is an instance in service, not an image in the making.
	Running     bool
	Config      config.Config
	ConfigFault *fault.Fault
}

// Examine reads files only.
func Examine(s Subject) *Report {
	r := &Report{OK: true}
	s.checkCloudInit(r.check("cloud-init"))
	files := s.readCloudConfig(r.check("cloud-config"))
	s.checkDatasource(r.check("datasource"), files)
	s.checkURL(r.check("url"), files)
	s.checkPatches(r.check("patches"))
	s.checkUnits(r.check("units"))
	s.checkBinary(r.check("binary"))
	s.checkConfig(r.check("config"))
	s.checkProxy(r.check("proxy"))
	s.checkSELinux(r.check("selinux"))
	s.checkLeftovers(r.check("leftovers"))
	return r
}
