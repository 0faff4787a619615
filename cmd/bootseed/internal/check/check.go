package check

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
	"bootseed/internal/datasource/yamlfile"
)

// maxUserData is EC2's limit, before base64.
const maxUserData = 16384

// Any tells the kind of a file from its content, and checks it as that.
func Any(file []byte) Report {
	switch _, flaw := userdata.Payload(file); {
	case flaw != nil && flaw.Code == fault.PayloadTooLarge:
	case userdata.SourceOf(file) != userdata.SourcePassthrough:
		return UserData(file)
	case flaw != nil && looksLikeConfig(yamlfile.Normalise(file)):
		return Config(file)
	}
	return Payload(file)
}

var (
	keyLine = regexp.MustCompile(`(?m)^[ \t]*([a-z_]+)[ \t]*:`)
	// cloud-config has proxy and listen keys too, further down.
	cloudConfigKey = regexp.MustCompile(`(?m)^[ \t]*(runcmd|bootcmd|write_files|users|packages|apt|ntp|snap)[ \t]*:`)
)

func looksLikeConfig(text []byte) bool {
	return !cloudConfigKey.Match(text) && slices.ContainsFunc(keyLine.FindAllSubmatch(text, 100), func(key [][]byte) bool {
		return config.IsKey(string(key[1]))
	})
}

// UserData checks a file that is to be an instance's user-data.
func UserData(file []byte) Report {
	source := userdata.SourceOf(file)
	r := Report{Kind: map[userdata.Source]string{
		userdata.SourceCAPA: "user-data with CAPA's stub", userdata.SourcePointer: "user-data with a #bootseed pointer",
		userdata.SourcePassthrough: "plain user-data",
	}[source]}
	if len(file) > maxUserData {
		r.Findings = append(r.Findings, Finding{Warning, 0, fmt.Sprintf("it has %d bytes, and EC2 takes %d before base64", len(file), maxUserData),
			`move the large parts into secrets with "bootseed put"`})
	}
	leaves := userdata.Leaves(file)
	plan, err := userdata.Parse(file)
	switch {
	case err != nil:
		r.step("A node would boot into rescue, with %s.", fault.From(err).Code)
		r.addParseErrors(leaves, err)
		return r
	case plan == nil:
		r.step("A node would hand it to cloud-init unchanged, and call no store.")
	default:
		r.describe(plan, len(leaves) > 1)
	}
	r.lint(leaves)
	return r
}

// addParseErrors finds each wrong pointer again, to give lines of the whole file.
func (r *Report) addParseErrors(leaves []userdata.Leaf, whole error) {
	for _, leaf := range leaves {
		if _, err := leaf.Resolves(); err != nil {
			line, problem := cutLine(fault.From(err).Message)
			r.add(Error, leaf, line, problem, "correct it, and check again")
		}
	}
	if !r.Has(Error) {
		r.Findings = append(r.Findings, Finding{Error, 0, fault.From(whole).Message, fault.From(whole).Hint})
	}
}

func (r *Report) describe(plan *userdata.Plan, inMIME bool) {
	r.step("A node would:")
	for _, part := range plan.Parts {
		refs := part.Refs()
		what := refs[0].String()
		if len(refs) > 1 {
			what = fmt.Sprintf("%s to %s (%d chunks)", what, refs[len(refs)-1].Name, len(refs))
		}
		if part.Region == "" {
			part.Region = "its own region"
		}
		what += " in " + part.Region
		if part.Endpoint != "" {
			what += ", at the stub's endpoint"
		}
		if part.SHA256 != "" {
			what += ", check its sha256"
		}
		r.step("- read %s, and %s", what, map[bool]string{true: "delete it once it is saved", false: "leave it for other nodes"}[part.Delete])
	}
	if len(plan.RequireTags) > 0 {
		r.step("- wait for instance tags that match %s", strings.Join(plan.RequireTags, ", "))
	}
	switch {
	case inMIME && plan.Source == userdata.SourcePointer:
		r.step("- give cloud-init this document, with the secrets in place of the pointer")
	case len(plan.Parts) > 1:
		r.step("- give cloud-init one MIME document of the parts, in that order")
	default:
		r.step("- give cloud-init the payload in its place")
	}
}

// Payload checks a file that is to be kept in a secret.
func Payload(file []byte) Report {
	payload, r := ReadPayload(file)
	if payload == nil {
		return r
	}
	compressed := userdata.Compress(payload)
	r.step("A node would give cloud-init these %d bytes, with sha256 %s.", len(payload), userdata.Digest(payload))
	r.step("Compressed, it takes %d of %d chunks in Secrets Manager, or %d in SSM.",
		len(userdata.Split(userdata.SecretsManager, compressed)), userdata.MaxChunks, len(userdata.Split(userdata.SSM, compressed)))
	return r
}

// ReadPayload has Payload's findings without its sizes, and what a node would
// serve, which is nil if it would refuse the file.
func ReadPayload(file []byte) ([]byte, Report) {
	r := Report{Kind: "a payload"}
	payload, flaw := userdata.Payload(file)
	if (flaw == nil || flaw.Code != fault.PayloadTooLarge) && userdata.SourceOf(file) != userdata.SourcePassthrough {
		r.Findings = append(r.Findings, Finding{Error, 0, "it holds a pointer or CAPA's stub, which a node does not look for inside a secret",
			"use it as the EC2 user-data itself"})
		return nil, r
	} else if flaw != nil {
		r.step("From a secret, a node would refuse it with %s, and boot into rescue.", flaw.Code)
		r.Findings = append(r.Findings, Finding{Error, flaw.Line, "it " + flaw.Problem, flaw.Fix})
		return nil, r
	}
	r.lint(userdata.Leaves(file))
	return payload, r
}

// Config checks a settings file.
func Config(file []byte) Report {
	r := Report{Kind: "a settings file"}
	c, err := config.Parse(file)
	if err != nil {
		r.step("A new node would boot into rescue, with %s.", fault.ConfigInvalid)
		line, problem := cutLine(err.Error())
		r.Findings = append(r.Findings, Finding{Error, line, problem, "correct it, and check again"})
		return r
	}
	r.step("A node would retry for %v, and reach AWS %s.", c.Deadline, route(c.AWS))
	if path := c.AWS.CABundlePath; path != "" {
		r.step("It would need %s, which \"bootseed doctor\" checks in the image.", path)
		if pem, err := os.ReadFile(path); err == nil && !bytes.Contains(yamlfile.Normalise(pem), []byte("-----BEGIN CERTIFICATE-----")) {
			r.Findings = append(r.Findings, Finding{Warning, 0, "on this machine, " + path + " has no PEM certificate", "export the authority's certificate as PEM"})
		}
	}
	return r
}

func route(aws config.AWS) string {
	words := []string{"directly"}
	if aws.Proxy != nil {
		words = []string{"through the proxy " + aws.Proxy.Host}
		if len(aws.NoProxy) > 0 {
			words = append(words, "except for "+strings.Join(aws.NoProxy, " "))
		}
	}
	for _, option := range []struct {
		set  bool
		word string
	}{
		{aws.Endpoint+aws.SecretsManagerEndpoint+aws.SSMEndpoint+aws.EC2Endpoint != "", "at explicit endpoints"},
		{aws.FIPS, "with FIPS"}, {aws.DualStack, "dual-stack"}, {len(aws.DNSServers) > 0, fmt.Sprint("asking only the DNS servers ", aws.DNSServers)},
	} {
		if option.set {
			words = append(words, option.word)
		}
	}
	return strings.Join(words, ", ")
}
