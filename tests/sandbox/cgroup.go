package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// newCgroup makes a cgroup below our own, so that a guest's systemd manages
// nothing of this machine's, and removes it when the test ends.
func newCgroup(t *testing.T) *os.File {
	t.Helper()
	mounts, _ := os.ReadFile("/proc/self/mounts")
	membership, _ := os.ReadFile("/proc/self/cgroup")
	root := regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 `).FindSubmatch(mounts)
	own := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(membership)
	if root == nil || own == nil {
		t.Fatal("this test needs cgroup v2; mount it on /sys/fs/cgroup or /sys/fs/cgroup/unified")
	}
	dir, err := os.MkdirTemp(filepath.Join(string(root[1]), string(own[1])), "bootseed-test-")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	handle, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		handle.Close()
		Await(t, "the test's cgroup to empty", func() bool { return removeCgroup(dir) == nil })
	})
	return handle
}

func removeCgroup(dir string) error {
	var groups []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return nil
	})
	for _, group := range slices.Backward(groups) {
		if err := os.Remove(group); err != nil {
			return err
		}
	}
	return nil
}
