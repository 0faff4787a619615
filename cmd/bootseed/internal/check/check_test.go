package check_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"bootseed/internal/cmd/bootseed/internal/check"
	"bootseed/internal/datasource/fakeaws"
)

const (
	canary  = "CANARY77"
	runs    = "#cloud-config\nruncmd: [" + canary + "]\n"
	pointer = "#bootseed\nparts:\n  - from: ssm:/a\n"
	merge   = "list(append)+dict(no_replace,recurse_list)+str()"
)

// document's first part has its headers on line 5.
func document(parts ...string) string {
	return "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\n" + strings.Join(parts, "--b\n") + "--b--\n"
}

func render(file string) string {
	report := check.Any([]byte(file))
	lines := append([]string{report.Kind}, report.Steps...)
	for _, finding := range report.Findings {
		lines = append(lines, finding.Format("f"))
	}
	return strings.Join(lines, "\n")
}

func TestFindings(t *testing.T) {
	stub := string(fakeaws.NewStub(fakeaws.SSM, "eu-west-1", "x", 3).UserData())
	users := func(entries string) string { return "#cloud-config\nusers:\n" + entries }
	for name, c := range map[string]struct {
		file     string
		findings int
		want     string
	}{
		"payload":          {runs, 0, "1 of 256 chunks"},
		"script":           {"#!/bin/sh\necho {{ .Name }} " + canary, 0, "a payload"},
		"pointer":          {pointer + "    chunks: 3\n    delete: true\nrequire_tags: [a*]\n", 0, "read ssm:/a/0 to /a/2 (3 chunks) in its own region, and delete it"},
		"stub":             {stub, 0, "/cluster.x-k8s.io/x/0 to"},
		"settings":         {"proxy: http://u:" + canary + "@p.test:1\nfips: true\n", 0, "through the proxy p.test:1, with FIPS"},
		"wrong settings":   {"deadline: 1m\nproxi: " + canary + "\n", 1, "f:2: error: unknown key proxi"},
		"wrong pointer":    {"\n" + pointer + "    sha265: " + canary + "\n", 1, "f:5: error: the #bootseed pointer in the user-data is wrong: unknown key sha265"},
		"pointer in MIME":  {document("\n"+runs, "Content-Type: text/x-bootseed\n\nparts:\n  - from: "+canary+"\n"), 1, "f:12: error:"},
		"wrong stub":       {strings.Replace(stub, `CHUNKS="3"`, `CHUNKS="x"`, 1), 1, "f:14: error: the user-data looks like CAPA's stub but has no valid CHUNKS."},
		"headless pointer": {"parts:\n  - from: ssm:/a\n", 1, "first line is not #bootseed"},
		"no header":        {"\nruncmd: [" + canary + "]\nproxy: x\n", 1, "f:2: error: it has no header"},
		"part, no header":  {document("\necho " + canary + "\n"), 1, "f:6: warning: this part has no header"},
		"empty":            {"", 1, "is empty"},
		"Latin-1":          {runs + "# na\xefve\n", 1, "f:3: error: it is not UTF-8"},
		"bad YAML":         {runs + "a: *" + canary + "\n", 1, "error: this is not valid YAML"},
		"bad indent":       {runs + "a: b\n  " + canary + ": c\n", 1, "f:4: error: this is not valid YAML"},
		"two documents":    {runs + "---\na: b\n", 1, "second YAML document"},
		"key twice":        {runs + "runcmd: []\n", 1, "f:3: warning: this key replaces the same one on line 2"},

		"jinja":               {"## template: jinja\n" + runs + "{% if v1.region %}\na: {{ ds.meta_data.x }}\n{% endif %}\n", 0, "a payload"},
		"jinja, no header":    {runs + "a: {{ ds.meta_data." + canary + " }}\n", 1, "f:3: warning: this looks like jinja"},
		"jinja header second": {"#cloud-config\n## template: jinja\na: '{{ v1.region }}'\n", 1, "f:3: warning: this looks like jinja"},
		"jinja header only":   {"## template: jinja\nruncmd: []\n", 1, "f:2: error: it has no header after its jinja line"},
		"jinja header late":   {"\n## template: jinja\n" + runs, 1, "f:2: error: it has white space before"},
		"jinja, typed":        {document("Content-Type: text/cloud-config\n\n## template: jinja\n" + runs), 1, "f:7: warning: this jinja template is not rendered"},

		"collision":          {document("\n"+runs, "\n"+runs), 1, "f:11: warning: runcmd collides with the one on line 7"},
		"collision, encoded": {document("\n#cloud-config\nwrite_files: []\n", "\n"+base64.StdEncoding.EncodeToString([]byte("#cloud-config\nwrite_files: []\n"))+"\n"), 1, "f:10: warning: write_files collides"},
		"no collision":       {document("\n"+runs, "\n#cloud-config\nwrite_files: []\n", "\n#!/bin/sh\n"), 0, "a payload"},
		"merged by header":   {document("\n"+runs, "X-Merge-Type: "+merge+"\n\n"+runs), 0, "a payload"},
		"merged by key":      {document("\n"+runs, "\n"+runs+"merge_how: [{name: list, settings: [append]}, {name: dict, settings: [recurse_list]}]\n"), 0, "a payload"},
		"merged wrongly":     {document("\n"+runs, "\n"+runs+"merge_how: list(append)+dict(replace,recurse_list)\n"), 1, "collides"},
		"beside a secret":    {document("\n"+runs, "\n"+pointer), 1, "f:10: warning: this is merged with an earlier part"},
		"three secrets":      {pointer + "  - from: ssm:/b\n  - from: ssm:/c\n", 1, "a secret cannot be seen from here"},
		"script and secret":  {document("\n#!/bin/sh\n", "\n"+pointer), 0, "in place of the pointer"},

		"same uid":           {users("- {name: a, uid: 2000}\n- {name: " + canary + ", uid: '2000'}\n"), 1, "f:4: warning: this account has a uid that the entry on line 3 also has"},
		"earlier, no uid":    {users("- " + canary + "\n- name: b\n  uid: 1001\n"), 1, "f:5: warning: this account has a uid that the account on line 3, which is created earlier"},
		"next after a uid":   {users("- {name: a, uid: 2000}\n- name: b\n- {name: c, uid: 2001}\n"), 1, "f:5: warning: this account has a uid that the account on line 4"},
		"the default user":   {users("- default\n- {name: a, uid: 1000}\n"), 1, "the image's default user"},
		"uids that are safe": {users("- default\n- {name: s, system: true}\n- {name: a, uid: 1001}\n- b\n- {name: c, uid: 5000}\n"), 0, "a payload"},
	} {
		for _, saved := range []string{c.file, "\ufeff" + strings.ReplaceAll(strings.ReplaceAll(c.file, "\r\n", "\n"), "\n", "\r\n")} {
			got := render(saved)
			if !strings.Contains(got, c.want) || strings.Count(got, "\nf:") != c.findings || strings.Contains(got, canary) {
				t.Errorf("%s: want %d findings and %q, got:\n%s", name, c.findings, c.want, got)
			}
		}
	}
}

// FuzzCheck wants an answer of printable lines for any file.
func FuzzCheck(f *testing.F) {
	f.Add(document("\n"+runs, "\n"+pointer, "\n## template: jinja\n#cloud-config\nusers: {a: {uid: 1}}\n"))
	f.Add("deadline: 1m\n")
	f.Fuzz(func(t *testing.T, file string) {
		if got := render(file); !strings.Contains(got, "\n") || strings.ContainsAny(got, "\r\x1b") {
			t.Errorf("got %q", got)
		}
	})
}
