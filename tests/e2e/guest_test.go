//go:build e2e

// Package e2e boots real systemd and unpatched cloud-init, with the built
// package, in containers and virtual machines. docs/testing.md has the targets.
package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"bootseed/internal/tests/sandbox"
)

// guest is a Debian release, with any packages beyond the usual.
type guest struct{ suite, cloudInit, extra string }

var (
	bullseye = guest{suite: "bullseye", cloudInit: "20.4.1"}
	bookworm = guest{suite: "bookworm", cloudInit: "22.4.2"}
	trixie   = guest{suite: "trixie", cloudInit: "25.1.4"}
	forky    = guest{suite: "forky", cloudInit: "26.2"}

	guests = map[string][]guest{
		"":    {bookworm, trixie},
		"all": {bullseye, bookworm, trixie, forky},
	}[os.Getenv("BOOTSEED_GUESTS")]
)

func (g guest) with(packages string) guest {
	g.extra = packages
	return g
}

// tree builds the guest, unless it is cached. A sandbox has no network to do that with.
func (g guest) tree(t testing.TB) string {
	var log bytes.Buffer
	build := exec.Command("./build-guest.sh", g.suite, g.extra)
	build.Stderr = &log
	path, err := build.Output()
	if err != nil {
		t.Fatalf("cannot build the %s guest (it needs root and mmdebstrap): %v\n%s", g.suite, err, lastLines(log.String(), 20))
	}
	return strings.TrimSpace(string(path))
}

// fromMake returns a path that the Makefile passes in.
func fromMake(t testing.TB, variable string) string {
	if os.Getenv(variable) == "" {
		t.Fatalf("%s is not set; run these tests with make", variable)
	}
	return os.Getenv(variable)
}

// onEach runs a scenario on each guest, in a sandbox, with the package installed.
func onEach(t *testing.T, on []guest, scenario func(*node)) {
	onEachBare(t, on, func(n *node) {
		n.install()
		scenario(n)
	})
}

// onEachBare is onEach without the package.
func onEachBare(t *testing.T, on []guest, scenario func(*node)) {
	t.Parallel()
	if len(on) == 0 {
		t.Fatal(`BOOTSEED_GUESTS must be empty or "all"`)
	}
	for _, g := range on {
		t.Run(g.cloudInit, func(t *testing.T) {
			t.Parallel()
			g.tree(t)
			sandbox.Run(t, func() { scenario(newNode(t, g, newVPC(t))) })
		})
	}
}
