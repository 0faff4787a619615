// Package check says, offline, what a node would do with a file. It decides
// with the daemon's own parsers, and never quotes a payload.
package check

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

// Severity says how bad a finding is.
type Severity string

// An Error is something that a node would refuse or ignore.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one problem and its fix.
type Finding struct {
	Severity     Severity
	Line         int // 0: the whole file
	Problem, Fix string
}

// Format uses the compilers' form, which editors can follow.
func (f Finding) Format(file string) string {
	if f.Line > 0 {
		file += ":" + strconv.Itoa(f.Line)
	}
	return fault.Printable(fmt.Sprintf("%s: %s: %s. Fix: %s.", file, f.Severity, f.Problem, f.Fix))
}

// Report is all that there is to say of a file.
type Report struct {
	Kind     string
	Steps    []string // what a node would do
	Findings []Finding
}

// Has reports whether any finding is of that severity.
func (r *Report) Has(severity Severity) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == severity })
}

func (r *Report) step(format string, args ...any) {
	r.Steps = append(r.Steps, fault.Printable(fmt.Sprintf(format, args...)))
}

// add reports on a line of a leaf's text.
func (r *Report) add(severity Severity, leaf userdata.Leaf, line int, problem, fix string) {
	if leaf.Encoded && line > 0 {
		problem += fmt.Sprintf(" (line %d once decoded)", line)
	}
	r.Findings = append(r.Findings, Finding{severity, fileLine(leaf, line), problem, fix})
}

func fileLine(leaf userdata.Leaf, line int) int {
	if leaf.Encoded || line == 0 {
		return leaf.Line
	}
	return leaf.Line + line - 1
}

var lineMention = regexp.MustCompile(`\bline (\d+): | \(line (\d+)\)`)

// cutLine takes the line number out of a parser's message.
func cutLine(message string) (line int, rest string) {
	at := lineMention.FindStringSubmatchIndex(message)
	if at == nil {
		return 0, message
	}
	line, _ = strconv.Atoi(string(lineMention.ExpandString(nil, "$1$2", message, at)))
	return line, message[:at[0]] + message[at[1]:]
}
