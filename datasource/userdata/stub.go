package userdata

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"bootseed/internal/datasource/fault"
)

// stubFile is where CAPA's script leaves the payload for its include part.
const stubFile = "/etc/secret-userdata.txt"

// maxStubAssignments bounds the work on a huge script; CAPA's has four.
const maxStubAssignments = 64

var (
	stubPrefixLine = regexp.MustCompile(`(?m)^SECRET_PREFIX=`)
	stubChunksLine = regexp.MustCompile(`(?m)^CHUNKS=`)
	stubAssignment = regexp.MustCompile(`(?m)^(REGION|SECRET_PREFIX|CHUNKS|[ \t]*ENDPOINT)="([^"\n]*)"[ \t\r]*$`)
	// No variable names the store; only the AWS CLI's subcommand does.
	stubCommand = regexp.MustCompile(`(?m)^[^#\n]*\baws[ \t]+(secretsmanager|ssm)\b`)
)

// looksLikeStub needs two of the script's marks, so that a damaged stub is
// still caught and someone's own boothook with one such variable is not.
func looksLikeStub(script []byte) bool {
	prefix, chunks := stubPrefixLine.Match(script), stubChunksLine.Match(script)
	return prefix && chunks || (prefix || chunks) && bytes.Contains(script, []byte(stubFile))
}

// parseStub reads CAPA's boothook as data.
func parseStub(script []byte) (Part, error) {
	vars, lines := map[string]string{}, map[string]string{}
	for _, at := range stubAssignment.FindAllSubmatchIndex(script, maxStubAssignments) {
		// CAPA renders the script with html/template, which escapes + & and '.
		name, value := string(bytes.TrimSpace(script[at[2]:at[3]])), html.UnescapeString(string(script[at[4]:at[5]]))
		lines[name] = fmt.Sprintf(" (line %d)", LineOf(script, at[0]))
		if earlier, set := vars[name]; set && earlier != value {
			return Part{}, invalidStub("sets " + name + " twice" + lines[name])
		}
		vars[name] = value
	}
	part := Part{Ref: Ref{Name: vars["SECRET_PREFIX"], Region: vars["REGION"]}, Delete: true}
	if !validName.MatchString(part.Name) {
		return Part{}, invalidStub("has no valid SECRET_PREFIX" + lines["SECRET_PREFIX"])
	}
	if !validRegion.MatchString(part.Region) {
		return Part{}, invalidStub("has no valid REGION" + lines["REGION"])
	}
	chunks, err := strconv.ParseUint(vars["CHUNKS"], 10, 32)
	if errors.Is(err, strconv.ErrRange) || chunks > MaxChunks {
		return Part{}, tooManyChunks()
	} else if err != nil || chunks == 0 {
		return Part{}, invalidStub("has no valid CHUNKS" + lines["CHUNKS"])
	}
	part.Chunks = int(chunks)

	part.Endpoint = strings.TrimSpace(strings.TrimPrefix(vars["ENDPOINT"], "--endpoint-url"))
	if part.Endpoint != "" {
		if u, err := url.Parse(part.Endpoint); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			return Part{}, invalidStub("has an ENDPOINT that is not an http or https URL" + lines["ENDPOINT"])
		}
	}
	part.Store, err = stubStore(script)
	return part, err
}

func stubStore(script []byte) (Store, error) {
	var store Store
	for _, match := range stubCommand.FindAllSubmatch(script, -1) {
		if store != "" && store != Store(match[1]) {
			return "", invalidStub("calls both aws secretsmanager and aws ssm")
		}
		store = Store(match[1])
	}
	if store == "" {
		return "", invalidStub("calls neither aws secretsmanager nor aws ssm")
	}
	return store, nil
}

// withoutStubInclude drops the stub's line from an include part. It reports
// whether the line was there, and returns nil if no other URL remains.
func withoutStubInclude(content []byte) (rest []byte, found bool) {
	for line := range bytes.Lines(content) {
		switch target := strings.TrimSpace(strings.TrimPrefix(string(line), "#include ")); {
		case target == "file://"+stubFile:
			found = true
		case target != "" && !strings.HasPrefix(target, "#"), rest != nil:
			rest = append(rest, line...)
		}
	}
	return rest, found
}

func invalidStub(problem string) error {
	return fault.New(fault.PointerInvalid, "the user-data looks like CAPA's stub but "+problem,
		"launch with the user-data exactly as CAPA wrote it; if it is unedited, report the CAPA version as a bootseed bug")
}
