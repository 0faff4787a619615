package check

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/userdata"
	"bootseed/internal/datasource/yamlfile"
)

var (
	jinjaHeader = regexp.MustCompile(`(?im)^[ \t]*## template: jinja`)
	// Only cloud-init's own variables count: kubeadm and Go templates use braces too.
	jinjaUse = regexp.MustCompile(`\{\{-?\s*(ds|v1|merged_cfg|merged_system_cfg|sys_info|local_hostname|instance_id|region|availability_zone|distro)\b` +
		`|\{%-?\s*(if|for|set)\s`)
	jinjaValue     = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	jinjaStatement = regexp.MustCompile(`(?s)\{%.*?%\}|\{#.*?#\}`)
	configHeader   = regexp.MustCompile(`(?i)^\s*(## template: jinja.*\s*)?#cloud-config\s`)
)

// cloudConfig is a part that cloud-init merges with the others.
type cloudConfig struct {
	leaf userdata.Leaf
	keys map[string]field // nil for a secret, which cannot be seen from here
}

type field struct{ key, value *yaml.Node }

// lint looks for what cloud-init would accept, but not do as meant.
func (r *Report) lint(leaves []userdata.Leaf) {
	var configs []cloudConfig
	for _, leaf := range leaves {
		if secrets, _ := leaf.Resolves(); secrets > 0 {
			configs = append(configs, slices.Repeat([]cloudConfig{{leaf: leaf}}, secrets)...)
			continue
		}
		if _, flaw := userdata.Payload(leaf.Text); flaw != nil && leaf.MediaType == "" {
			r.add(Warning, leaf, flaw.Line, "this part "+flaw.Problem, flaw.Fix)
		}
		templated := r.lintJinja(leaf)
		if leaf.MediaType == "text/cloud-config" || (leaf.MediaType == "" || leaf.MediaType == "text/jinja2") && configHeader.Match(leaf.Text) {
			if keys := r.parse(leaf, templated); keys != nil {
				configs = append(configs, cloudConfig{leaf, keys})
				r.lintUsers(leaf, keys["users"].value)
			}
		}
	}
	r.lintMerge(configs)
}

// lintJinja reports whether the leaf is meant as a template.
func (r *Report) lintJinja(leaf userdata.Leaf) bool {
	header, use := jinjaHeader.FindIndex(leaf.Text), jinjaUse.FindIndex(leaf.Text)
	first := header != nil && len(bytes.TrimSpace(leaf.Text[:header[0]])) == 0
	switch {
	case first && !slices.Contains([]string{"", "text/jinja2", "text/x-shellscript"}, leaf.MediaType):
		r.add(Warning, leaf, 1, "this jinja template is not rendered, because its part has an explicit type", "make its Content-Type text/jinja2")
	case !first && use != nil:
		r.add(Warning, leaf, userdata.LineOf(leaf.Text, use[0]), "this looks like jinja, but the first line is not the jinja header, so it is not rendered",
			`start with the line "## template: jinja"`)
	}
	return first || use != nil
}

// parse returns a cloud-config's top-level keys, or nil if it cannot be read.
func (r *Report) parse(leaf userdata.Leaf, templated bool) map[string]field {
	text, severity := leaf.Text, Error
	if templated {
		// Without the instance's data this is only a guess at what is rendered.
		blank := func(filler string) func([]byte) []byte {
			return func(match []byte) []byte {
				return []byte(filler + strings.Repeat("\n", bytes.Count(match, []byte("\n"))))
			}
		}
		text, severity = jinjaValue.ReplaceAllFunc(jinjaStatement.ReplaceAllFunc(text, blank("")), blank("x")), Warning
	}
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&document)
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			r.add(severity, leaf, second.Line, "a second YAML document starts here, so cloud-init would ignore both", "remove the --- line")
			return nil
		}
	}
	if !errors.Is(err, io.EOF) {
		line, problem := cutLine(yamlfile.SyntaxProblem(err))
		r.add(severity, leaf, line, "this is not valid YAML ("+problem+"), so cloud-init would ignore it", "check the indentation and quotes on this line and the next")
		return nil
	}
	if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		r.add(Warning, leaf, 1, "this cloud-config sets nothing", "add its keys")
		return nil
	} else if root := document.Content[0]; root.Kind != yaml.MappingNode {
		r.add(severity, leaf, root.Line, "this cloud-config is not a mapping, so cloud-init would ignore it", "start with a key such as runcmd:")
		return nil
	}
	keys := map[string]field{}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if earlier, twice := keys[pair[0].Value]; twice && !jinjaStatement.Match(leaf.Text) {
			r.add(Warning, leaf, pair[0].Line, fmt.Sprintf("this key replaces the same one on line %d", fileLine(leaf, earlier.key.Line)), "join the two")
		}
		keys[pair[0].Value] = field{pair[0], pair[1]}
	}
	return keys
}
