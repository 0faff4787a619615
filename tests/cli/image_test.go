package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/status"
	"bootseed/internal/tests/sandbox"
)

func testDoctor(p program) {
	empty := p.TempDir()
	p.expect([]string{"doctor", "--root", empty}, 1, "error    cloud-init   cloud-init is not installed", "Fix: install")
	p.expect([]string{"doctor", "--root", "/no/such/dir"}, 2, "is not a directory")
	var report struct {
		OK       *bool
		Findings []map[string]string
	}
	output := p.expect([]string{"doctor", "--json", "--root", empty}, 1, `"severity": "error"`)
	if err := json.Unmarshal([]byte(output), &report); err != nil || *report.OK || len(report.Findings[0]) != 4 {
		p.Errorf("%v in %s", err, output)
	}
}

func testClean(p program) {
	cloud, d := p.daemon()
	stub := cloud.LaunchWithCAPA(fakeaws.SSM, []byte(payload), 1)
	d.Start(p)
	d.AwaitStatus(p, "the save", func(s status.Status) bool { return s.State == status.Ready })
	d.Stop(syscall.SIGTERM)
	clean := []string{"clean", "--config", os.DevNull, "--state-dir", d.StateDir}
	for _, c := range []struct {
		answer string
		erases bool
	}{{"", false}, {"\n", false}, {"no\n", false}, {"yesterday\n", false}, {"Y\r\n", true}} {
		cmd := exec.Command(p.binary, clean...)
		cmd.Env, cmd.Stdin = sandbox.Env(), strings.NewReader(c.answer)
		output, err := cmd.CombinedOutput()
		left := sandbox.Command(p, "find", d.StateDir, "-type", "f")
		if erased := left == ""; erased != c.erases || erased != (err == nil) ||
			!strings.Contains(string(output), "may be the only copy. ssm:"+stub.ChunkName(0)+" is not deleted yet") {
			p.Fatalf("answering %q: %v, with %q left:\n%s", c.answer, err, left, output)
		}
	}
	p.expect(clean, 0, "nothing to erase")

	d.Start(p)
	d.AwaitStatus(p, "the save", func(s status.Status) bool { return s.State == status.Ready })
	p.expect(append(clean, "--yes"), 0, "Erased", "cloud-init clean")
	p.expect(clean, 0, "nothing to erase")
}
