package userdata

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/yamlfile"
)

var (
	// Comments and a YAML document marker may come before the header.
	pointerHeader = regexp.MustCompile(`(?i)^(?:(?:#.*|---)\s*\n\s*)*#(?:bootseed\b|[ \t]+bootseed[ \t\r]*\n)`)
	// pointerMark finds a pointer where it does not count, as in broken MIME.
	pointerMark = regexp.MustCompile(`(?im)^[ \t]*(?:#bootseed[ \t\r]*$|content-type:\s*text/x-bootseed)`)
	// headlessPointer is what is left by a tool that drops comments, such as yamlencode.
	headlessPointer  = regexp.MustCompile(`(?s)\bparts"?\s*:.*\bfrom"?\s*:\s*["']?(?:secretsmanager|ssm|arn):`)
	templatedPointer = regexp.MustCompile(`(?i)^## template: jinja\s+#bootseed\b`)

	validName   = regexp.MustCompile(`^[A-Za-z0-9/_+=.@:-]+$`)
	validRegion = regexp.MustCompile(`^[a-z][a-z0-9-]{1,61}[a-z0-9]$`)
	validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func parsePointer(text []byte) (parts []Part, requireTags []string, err error) {
	root, err := yamlfile.Parse(text)
	if err != nil {
		return nil, nil, invalidPointer(err)
	}
	err = yamlfile.Fields(root, yamlfile.Keys{
		"parts": yamlfile.List(func(item *yaml.Node) error {
			part, err := parsePart(item)
			parts = append(parts, part)
			return err
		}),
		"require_tags": yamlfile.List(yamlfile.Text(func(pattern string) error {
			requireTags = append(requireTags, pattern)
			return yamlfile.Require(pattern != "", "a tag key or pattern")
		})),
	})
	if err == nil && len(parts) == 0 {
		err = fmt.Errorf("it has no parts; add a list under parts, each entry with a from")
	}
	if err != nil {
		return nil, nil, invalidPointer(err)
	}
	return parts, requireTags, nil
}

func parsePart(item *yaml.Node) (Part, error) {
	var part Part
	var region string
	err := yamlfile.Fields(item, yamlfile.Keys{
		"from": yamlfile.Text(func(from string) (err error) {
			part.Ref, err = parseFrom(from)
			return err
		}),
		"chunks": yamlfile.Int(func(chunks int) error {
			part.Chunks = min(chunks, MaxChunks+1) // over the limit, and safe to add up
			return yamlfile.Require(chunks > 0, "1 or more; leave it out for a single secret")
		}),
		// Not Text: a template variable that came out empty must not turn the check off.
		"sha256": func(node *yaml.Node) error {
			part.SHA256 = strings.ToLower(strings.TrimSpace(node.Value))
			return yamlfile.Require(validDigest.MatchString(part.SHA256), "64 hexadecimal digits")
		},
		"delete": yamlfile.Bool(&part.Delete),
		"region": yamlfile.Text(func(name string) error {
			region = name
			return yamlfile.Require(validRegion.MatchString(name), "a region such as eu-west-1")
		}),
	})
	switch {
	case err != nil:
		return part, err
	case part.Name == "":
		return part, yamlfile.Errorf(item, "this part has no from")
	case part.Delete && part.Store == SSM && strings.Contains(part.Name, ":"):
		return part, yamlfile.Errorf(item, "SSM deletes only by plain name, so delete cannot go with an ARN, version or label")
	}
	if region != "" {
		part.Region = region
	}
	if part.Store == SSM && part.Chunks > 0 {
		part.Name = strings.TrimSuffix(part.Name, "/")
	}
	return part, nil
}

func parseFrom(from string) (Ref, error) {
	store, name, _ := strings.Cut(from, ":")
	if parsed, err := arn.Parse(from); err == nil {
		store, name = parsed.Service, from
	}
	ref := Ref{Store: Store(strings.ToLower(store)), Name: name}
	valid := (ref.Store == SecretsManager || ref.Store == SSM) && validName.MatchString(name) && strings.Trim(name, "/") != ""
	if strings.HasPrefix(name, "arn:") {
		parsed, err := arn.Parse(name)
		valid = valid && err == nil && Store(parsed.Service) == ref.Store && validRegion.MatchString(parsed.Region)
		ref.Region = parsed.Region
	}
	return ref, yamlfile.Require(valid, "secretsmanager:NAME or ssm:NAME, where NAME is a name or an ARN in that store")
}

func invalidPointer(err error) error {
	return fault.New(fault.PointerInvalid, "the #bootseed pointer in the user-data is wrong: "+err.Error(),
		"correct the user-data, then launch again or stop and start the instance")
}

// MissingTags returns the patterns that match none of the tag keys. In a
// pattern, * stands for any text, slashes included, and ? for one character.
func MissingTags(patterns, keys []string) []string {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	all := strings.Join(keys, "\n")
	var missing []string
	for _, pattern := range patterns {
		expr := "(?m)^" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$"
		if found, _ := regexp.MatchString(expr, all); !found || len(keys) == 0 {
			missing = append(missing, pattern)
		}
	}
	return missing
}
