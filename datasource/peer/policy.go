package peer

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
)

// The reasons for which Policy refuses a caller.
var (
	ErrOtherUser = errors.New("only root may read meta-data and user-data here; use sudo")
	ErrContainer = errors.New("only root on the host may read meta-data and user-data here, not a container or a service with its own mount namespace")
)

var (
	cloudInitCgroup = regexp.MustCompile(`(?m):/system\.slice/cloud-(init[a-z-]*|config|final)\.service$`)
	containerCgroup = regexp.MustCompile(`kubepods|/docker[-/]|libpod-|cri-containerd|crio-|/lxc[./]|/machine\.slice/`)
)

// Policy decides who may read the EC2 paths.
type Policy struct {
	uid      uint32
	lastSeen atomic.Int64 // PID of the last caller admitted: a crawl is many requests
}

// NewPolicy returns the policy for the user that the daemon runs as.
func NewPolicy() *Policy { return &Policy{uid: uint32(os.Geteuid())} }

// MayAdmit is the cheap half of Admit: it looks only at the user.
func (p *Policy) MayAdmit(s Socket) bool { return s.UID == 0 || s.UID == p.uid }

// Admit returns nil if the socket's owner may read.
func (p *Policy) Admit(s Socket) error {
	if !p.MayAdmit(s) {
		return ErrOtherUser
	} else if p.uid != 0 {
		return nil // only root can look into other processes
	}
	owner, found := p.ownerOf(s)
	if !found || !owner.onHost() {
		return ErrContainer
	}
	p.lastSeen.Store(int64(owner))
	return nil
}

func (p *Policy) ownerOf(s Socket) (process, bool) {
	link := fmt.Sprintf("socket:[%d]", s.Inode)
	if last := process(p.lastSeen.Load()); last.holds(link) {
		return last, true
	}
	var all []process
	for _, name := range names("/proc") {
		if pid, err := strconv.Atoi(name); err == nil {
			all = append(all, process(pid))
		}
	}
	// Callers are usually young, and /proc lists the oldest first.
	for _, candidate := range slices.Backward(all) {
		if candidate.holds(link) {
			return candidate, true
		}
	}
	return 0, false
}

// process is a PID.
type process int

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

func (p process) holds(link string) bool {
	directory := p.path("fd/")
	return slices.ContainsFunc(names(directory), func(fd string) bool {
		target, _ := os.Readlink(directory + fd)
		return target == link
	})
}

func (p process) onHost() bool {
	self, init := process(os.Getpid()), process(1)
	cgroup := p.cgroup()
	switch {
	case !p.shares("pid", self):
		return false
	case cloudInitCgroup.Match(cgroup):
		return true // even if someone has sandboxed its units
	case containerCgroup.Match(cgroup) && !containerCgroup.Match(self.cgroup()):
		return false
	}
	// Under systemd our own mount namespace is the sandbox's, and PID 1 has the host's.
	return p.shares("mnt", init) || p.shares("mnt", self)
}

func (p process) shares(namespace string, other process) bool {
	ours, err := os.Readlink(p.path("ns/" + namespace))
	theirs, _ := os.Readlink(other.path("ns/" + namespace))
	return err == nil && ours == theirs
}

func (p process) cgroup() []byte {
	cgroup, _ := os.ReadFile(p.path("cgroup")) // empty if the process has gone
	return cgroup
}

// names lists a directory unsorted, and as empty if its process has gone.
func names(directory string) []string {
	file, err := os.Open(directory)
	if err != nil {
		return nil
	}
	defer file.Close()
	list, _ := file.Readdirnames(0)
	return list
}
