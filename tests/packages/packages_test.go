//go:build packages

// Package packages tests what "make packages" writes, and the program outside
// its checkout. It installs only into empty directories. Run it with "make test-packages".
package packages

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bootseed/internal/tests/sandbox"
)

// sh runs a script in dir, with further arguments as $1 and so on.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "-"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C", "MAKEFLAGS=", "VERSION=1.0.0")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}

// expectDemo runs the demo, which keeps to loopback by itself.
func expectDemo(t *testing.T, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], append(command[1:], "demo")...)
	cmd.Dir, cmd.Env = t.TempDir(), sandbox.Env()
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "ready: serving capa user-data") {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}

func TestPackages(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Fatal("rpm and dpkg need root, even for a directory of our own")
	}
	// A commit of the working tree, so that uncommitted changes are tested too.
	origin, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	sh(t, "../..", `git ls-files --cached --others --exclude-standard | tar -c --ignore-failed-read -T - | tar -x -C "$1"
		cd "$1"; git init -q; git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm test`, origin)
	sh(t, first, `git clone -q "file://$1" .; make packages`, origin)
	dist := filepath.Join(first, "dist")
	const deb, rpm = "bootseed_1.0.0_amd64.deb", "bootseed-1.0.0-1.x86_64.rpm"

	t.Run("names and checksums", func(t *testing.T) {
		expect(t, "sha256sum -c", sh(t, dist, "sha256sum -c SHA256SUMS | xargs"), "bootseed-1.0.0-1.aarch64.rpm: OK "+rpm+": OK "+deb+": OK "+
			"bootseed_1.0.0_arm64.deb: OK bootseed_1.0.0_linux_amd64.tar.gz: OK bootseed_1.0.0_linux_arm64.tar.gz: OK")
	})
	t.Run("another clone, time and umask give the same bytes", func(t *testing.T) {
		sh(t, second, `umask 077; git clone -q "file://$1" .; TZ=Asia/Tokyo make packages`, origin)
		expect(t, "SHA256SUMS", sh(t, second, "cat dist/SHA256SUMS"), sh(t, dist, "cat SHA256SUMS"))
	})
	t.Run("no dependencies", func(t *testing.T) {
		expect(t, "the deb's", sh(t, dist, "dpkg-deb --field "+deb+" Depends Pre-Depends Recommends"), "")
		expect(t, "the rpm's", sh(t, dist, "rpm -qp --requires "+rpm+" | sed /^rpmlib/d"), "")
	})

	sh(t, first, "VERSION=1.0.1 packaging/build.sh amd64 deb rpm")
	const files = "find etc usr var/lib/bootseed ! -type d -printf '%p %M %u\n' | sort"
	fromTarball := t.TempDir()
	sh(t, fromTarball, `tar -xzf "$1/bootseed_1.0.0_linux_amd64.tar.gz"`, dist)
	// An empty root has no shell for the scripts; the boot tests run those.
	const dpkg = `dpkg --root "$PWD" --log /dev/null `
	for format, c := range map[string]struct{ install, upgrade, remove string }{
		"rpm": {`rpm --root "$PWD" --dbpath /db -i "$1/` + rpm + `"`, `rpm --root "$PWD" --dbpath /db --nopostun -U "$1/bootseed-1.0.1-1.x86_64.rpm"`,
			`rpm --root "$PWD" --dbpath /db --nopostun -e bootseed`},
		"deb": {`mkdir -p var/lib/dpkg; ` + dpkg + `--unpack "$1/` + deb + `"`, `rm var/lib/dpkg/info/*.post*; ` + dpkg + `--unpack "$1/bootseed_1.0.1_amd64.deb"`,
			`rm var/lib/dpkg/info/*.post*; ` + dpkg + "-r bootseed"},
	} {
		t.Run(format+" in an empty root", func(t *testing.T) {
			root := t.TempDir()
			sh(t, root, c.install, dist)
			expect(t, "files, against the tarball's", sh(t, root, files), sh(t, fromTarball, files))
			expectDemo(t, filepath.Join(root, "usr/bin/bootseed"))
			sh(t, root, "zgrep -q BOOTSEED usr/share/man/man8/bootseed.8.gz; echo kept | tee etc/bootseed/config.yaml var/lib/bootseed/payload")
			sh(t, root, c.upgrade, dist)
			expect(t, "version", sh(t, root, "usr/bin/bootseed version | cut -d' ' -f2"), "1.0.1")
			sh(t, root, c.remove)
			expect(t, "what is left", sh(t, root, `find . -name db -prune -o -name dpkg -prune -o ! -type d -exec grep -H '' {} + | sort`),
				"./etc/bootseed/config.yaml:kept\n./var/lib/bootseed/payload:kept")
		})
	}

	for arch, emulator := range map[string]string{"amd64": "env", "arm64": "qemu-aarch64"} {
		t.Run(arch+" is static, small and runs", func(t *testing.T) {
			root := t.TempDir()
			sh(t, root, `dpkg-deb -x "$1/bootseed_1.0.0_$2.deb" .`, dist, arch)
			path := filepath.Join(root, "usr/bin/bootseed")
			binary, err := elf.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			defer binary.Close()
			info, _ := os.Stat(path)
			if t.Logf("%d bytes", info.Size()); binary.Section(".interp") != nil || info.Size() > 16e6 {
				t.Error("want a static binary of 16 MB at most")
			}
			expectDemo(t, emulator, path)
		})
	}
	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		sh(t, first, `GOBIN="$1" go install ./cmd/bootseed`, bin)
		expectDemo(t, filepath.Join(bin, "bootseed"))
	})
}
