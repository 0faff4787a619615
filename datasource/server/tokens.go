package server

import (
	"crypto/rand"
	"crypto/subtle"
	"slices"
	"strings"
	"sync"
	"time"

	"bootseed/internal/datasource"
)

// maxTokens bounds memory. A client whose token was dropped gets 401 and asks again.
const maxTokens = 512

// grant is what one token may read. It keeps its own snapshot, so that a
// refresh cannot take away a key that a crawl has already seen listed.
type grant struct {
	token    string
	expires  time.Time
	snapshot *datasource.Snapshot

	delivery    sync.Mutex // held while user-data is being written
	gotUserData bool
}

type tokens struct {
	process string // ends each token for a snapshot that is not pinned

	mu     sync.Mutex
	grants []*grant // oldest first
}

func (t *tokens) issue(snapshot *datasource.Snapshot, lifetime time.Duration) string {
	g := &grant{token: rand.Text(), expires: time.Now().Add(lifetime), snapshot: snapshot}
	if !snapshot.Pinned {
		g.token += "." + t.process
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.grants = slices.DeleteFunc(t.grants, (*grant).expired)
	t.grants = append(slices.Delete(t.grants, 0, max(0, len(t.grants)-maxTokens+1)), g)
	return g.token
}

func (t *tokens) find(token string) *grant {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.grants {
		if subtle.ConstantTimeCompare([]byte(g.token), []byte(token)) == 1 && !g.expired() {
			return g
		}
	}
	return nil
}

// isOrphan reports whether an earlier process issued the token for a choice
// that it could not record, and that this process may have made differently.
func (t *tokens) isOrphan(token string) bool {
	_, process, unpinned := strings.Cut(token, ".")
	return unpinned && len(process) == len(t.process) && process != t.process
}

func (g *grant) expired() bool { return time.Now().After(g.expires) }
