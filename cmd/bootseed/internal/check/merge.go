package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const appendingMerge = `list(append)+dict(no_replace,recurse_list)+str()`

// lintMerge finds lists that a later part would replace, or lose to an earlier one.
func (r *Report) lintMerge(configs []cloudConfig) {
	lists := []string{"runcmd", "write_files", "bootcmd", "users", "packages"}
	fix := `put merge_how: "` + appendingMerge + `" in the later part`
	for i, later := range configs {
		if later.appends() {
			continue
		}
		unseen := false // a secret is involved, which may or may not collide
		for _, list := range lists {
			for _, earlier := range slices.Backward(configs[:i]) {
				first, second := earlier.keys[list].key, later.keys[list].key
				if first != nil && second != nil {
					r.add(Warning, later.leaf, second.Line, fmt.Sprintf("%s collides with the one on line %d, and cloud-init keeps only one of the two",
						list, fileLine(earlier.leaf, first.Line)), fix)
					break
				}
				unseen = unseen || (first != nil || earlier.keys == nil) && (second != nil || later.keys == nil)
			}
		}
		reported := slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Line == later.leaf.Line && f.Fix == fix })
		if unseen && !reported {
			r.add(Warning, later.leaf, 0, "this is merged with an earlier part, and a secret cannot be seen from here: "+
				"if both set runcmd or write_files, cloud-init keeps only one of the two", fix)
		}
	}
}

// appends reports whether the part's lists are added to those of earlier parts.
func (c cloudConfig) appends() bool {
	spec := c.leaf.MergeType + " " + scalars(c.keys["merge_how"].value) + " " + scalars(c.keys["merge_type"].value)
	words := regexp.MustCompile(`\w+`).FindAllString(strings.ToLower(spec), -1)
	has := func(options ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(options, word) })
	}
	return has("append", "prepend") && has("recurse_list", "recurse_array") && !has("replace")
}

// scalars joins all the text under a node: a merge may be a string or a list of mappings.
func scalars(node *yaml.Node) string {
	if node == nil {
		return ""
	}
	text := node.Value
	for _, child := range node.Content {
		text += " " + scalars(child)
	}
	return text
}
