package userdata_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/userdata"
)

var fullPointer = `#bootseed
parts:
  - from: secretsmanager:arn:aws:secretsmanager:us-east-2:123456789012:secret:a-AbCdEf
    sha256: ` + strings.Repeat("12", 32) + `
  - from: ssm:/prod/node/  # chunked
    chunks: 2
    delete: true
    region: eu-west-1
require_tags: ["kubernetes.io/cluster/*"]
`

func TestPointerAsPeopleSaveIt(t *testing.T) {
	want := []userdata.Part{
		{Ref: userdata.Ref{Store: "secretsmanager", Name: "arn:aws:secretsmanager:us-east-2:123456789012:secret:a-AbCdEf", Region: "us-east-2"}, SHA256: strings.Repeat("12", 32)},
		{Ref: userdata.Ref{Store: "ssm", Name: "/prod/node", Region: "eu-west-1"}, Chunks: 2, Delete: true},
	}
	for name, raw := range map[string]string{
		"clean":                    fullPointer,
		"CRLF and BOM":             "\ufeff" + strings.ReplaceAll(fullPointer, "\n", "\r\n"),
		"blank lines":              "\n \n" + strings.ReplaceAll(fullPointer, "\n", " \t\n\t\n"),
		"UTF-16":                   "\xff\xfe" + strings.Join(strings.Split(fullPointer, ""), "\x00") + "\x00",
		"notes first":              "---\n# naïve\n\n" + fullPointer,
		"bare CR, no-break spaces": strings.NewReplacer("\n", "\r", " ", "\u00a0").Replace(fullPointer),
		"indented":                 "  " + strings.ReplaceAll(fullPointer, "\n", "\n  "),
		"heredoc":                  "\n\n    " + strings.ReplaceAll(fullPointer, "\n", "\r\n    "),
		"document marker":          strings.Replace(fullPointer, "\n", "\n---\n", 1) + "---\n",
		"other spellings":          strings.NewReplacer("#bootseed", "# Bootseed", "true", "Yes", ": 2", `: "2"`, "secretsmanager:arn", "arn").Replace(fullPointer),
	} {
		plan := mustParse(t, raw)
		if !reflect.DeepEqual(plan.Parts, want) || !slices.Equal(plan.RequireTags, []string{"kubernetes.io/cluster/*"}) {
			t.Errorf("%s: got %#v", name, plan)
		}
	}
}

func TestWrongPointerNamesTheLineAndTheFix(t *testing.T) {
	for raw, mention := range map[string]string{
		"#bootseed\n":                                                                         "no parts",
		`"parts":` + "\n" + `- "from": "ssm:/a"`:                                              "first line is not #bootseed",
		"#bootseed\nparts: [{from: 'ssm:/', chunks: 2}]":                                      "from must be",
		"#bootseed\nparts:\n  from: ssm:/a\n":                                                 "line 2: parts must be a list",
		"#bootseed\nparts:\n  - " + canary + "\n":                                             "line 3: expected key: value",
		"#bootseed\nparts:\n\t- from: ssm:/a\n":                                               "indented with spaces",
		"#bootseed\nparts:\n  - chunks: 2\n":                                                  "line 3: this part has no from",
		"#bootseed\nparts:\n  - from: s3:" + canary:                                           "line 3: from must be secretsmanager:NAME or ssm:NAME",
		"#bootseed\nparts: [{from: 'ssm:arn:aws:s3:::a'}]":                                    "from must be",
		"#bootseed\nparts: *" + canary:                                                        "valid YAML",
		onePointer + "    chunks: 0\n":                                                        "line 4: chunks must be 1 or more",
		onePointer + "    chunks: 2.5\n":                                                      "whole number",
		onePointer + "    sha256: abc\n":                                                      "64 hexadecimal digits",
		onePointer + "    sha256:\n":                                                          "line 4: sha256 must be",
		onePointer + "    delete: maybe\n":                                                    "true or false",
		onePointer + "    region: EU West\n":                                                  "such as eu-west-1",
		onePointer + "    from: ssm:/two\n":                                                   "given twice",
		onePointer + "runcmd: [" + canary + "]\n":                                             "line 4: unknown key runcmd; the keys here are parts, require_tags",
		onePointer + "---\nparts: []\n":                                                       "second YAML document",
		"```yaml\n" + onePointer:                                                              "starts with neither #bootseed",
		"Subject x\n" + document("b", pointerPart):                                            "valid MIME headers",
		"## template: jinja\n" + onePointer:                                                   "does not render",
		"#bootseed\nparts: [{from: 'ssm:arn:aws:ssm:eu-west-1:1:parameter/a', delete: true}]": "only by plain name",
	} {
		_, err := userdata.Parse([]byte(raw))
		expectFault(t, raw, err, fault.PointerInvalid, mention)
	}
}

func TestPartAndChunkLimits(t *testing.T) {
	parts := func(count int, chunks string) string {
		return "#bootseed\nparts:\n" + strings.Repeat("  - {from: 'ssm:/a', chunks: "+chunks+"}\n", count)
	}
	mustParse(t, parts(16, "16"))
	for raw, mention := range map[string]string{
		parts(17, "1"): "limit is 16", parts(16, "17"): "256 chunks", parts(2, "9223372036854775807"): "256 chunks",
	} {
		_, err := userdata.Parse([]byte(raw))
		expectFault(t, raw, err, fault.PayloadTooLarge, mention)
	}
}

func TestMissingTags(t *testing.T) {
	patterns := []string{"kubernetes.io/*", "N?me", "*", "a.c", "Nam", "name"}
	if got := userdata.MissingTags(patterns, []string{"kubernetes.io/cluster/a", "Name", "abc"}); !slices.Equal(got, patterns[3:]) {
		t.Errorf("got %q", got)
	}
	if got := userdata.MissingTags([]string{"*"}, nil); len(got) != 1 {
		t.Errorf("with no tags, got %q", got)
	}
}
