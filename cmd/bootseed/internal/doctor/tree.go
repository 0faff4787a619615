package doctor

import (
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Tree is the directory that holds a machine's root. Paths and absolute links
// are taken as that machine would take them, so none leads out to our own files.
type Tree string

// Path returns where we find one of the tree's paths.
func (t Tree) Path(name string) string {
	resolved, err := securejoin.SecureJoin(string(t), name)
	if err != nil {
		return filepath.Join(string(t), name) // opening it fails in the same way
	}
	return resolved
}

// ReadFile is a config.ReadFile.
func (t Tree) ReadFile(name string) ([]byte, error) { return os.ReadFile(t.Path(name)) }

// text is empty if the file cannot be read.
func (t Tree) text(name string) string {
	data, _ := t.ReadFile(name)
	return string(data)
}

func (t Tree) head(name string, size int64) []byte {
	file, err := os.Open(t.Path(name))
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, size))
	return data
}

func (t Tree) exists(name string) bool {
	_, err := os.Stat(t.Path(name))
	return err == nil
}

// link returns a symbolic link's own target, or "".
func (t Tree) link(name string) string {
	target, _ := os.Readlink(filepath.Join(t.Path(path.Dir(name)), path.Base(name)))
	return target
}

// glob lists the matches of each pattern in turn, each sorted by name.
func (t Tree) glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		found := []string{"/"}
		for element := range strings.SplitSeq(strings.Trim(pattern, "/"), "/") {
			var next []string
			for _, dir := range found {
				entries, _ := os.ReadDir(t.Path(dir))
				for _, entry := range entries {
					if match, _ := path.Match(element, entry.Name()); match {
						next = append(next, path.Join(dir, entry.Name()))
					}
				}
			}
			found = next
		}
		names = append(names, found...)
	}
	return names
}

// IsEC2 reports whether the tree is the running root of an EC2 instance.
func (t Tree) IsEC2() bool {
	return strings.HasPrefix(t.text("/sys/class/dmi/id/sys_vendor"), "Amazon EC2") ||
		strings.HasPrefix(strings.ToLower(t.text("/sys/hypervisor/uuid")), "ec2") ||
		strings.HasPrefix(strings.ToLower(t.text("/sys/class/dmi/id/product_uuid")), "ec2")
}
