package metadata

import (
	"context"
	"io/fs"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"bootseed/internal/datasource/fault"
)

const (
	concurrency = 4
	maxRequests = 20000
)

// numberedKey is how public-keys/ lists a key: "0=name".
var numberedKey = regexp.MustCompile(`^(\d+)=`)

// Getter reads one path. found is false if IMDS answered 404.
type Getter func(ctx context.Context, path string) (body []byte, found bool, err error)

// Crawl reads all that cloud-init will ask for, except role credentials. A
// listed key that answers 404 is left out of its listing, because one such key
// makes cloud-init discard the whole tree.
func Crawl(ctx context.Context, pacer *Pacer, get Getter) (Tree, error) {
	c := &crawler{get: get, pacer: pacer, tree: Tree{}, slots: make(chan struct{}, concurrency)}
	c.group, ctx = errgroup.WithContext(ctx)
	c.visit(ctx, Root)
	c.visit(ctx, identityRoot)
	if err := c.group.Wait(); err != nil {
		return nil, err
	}
	if c.tree.InstanceID() == "" {
		return nil, strangeTree("lists no instance-id")
	}
	for path, body := range c.tree {
		if strings.HasSuffix(path, "/") {
			c.tree[path] = c.prune(path, body)
		}
	}
	for path := range c.tree {
		if directory, ok := strings.CutSuffix(path, "/openssh-key"); ok && c.tree[directory+"/"] == nil {
			c.tree[directory+"/"] = []byte("openssh-key")
		}
	}
	if _, ok := c.tree[identityRoot]; ok {
		c.tree["dynamic/"] = []byte("instance-identity/")
	}
	return c.tree, nil
}

type crawler struct {
	get   Getter
	pacer *Pacer
	group *errgroup.Group
	slots chan struct{}

	mu       sync.Mutex
	tree     Tree
	requests int
}

func (c *crawler) visit(ctx context.Context, path string) {
	c.group.Go(func() error {
		c.slots <- struct{}{}
		c.pacer.wait(ctx)
		body, found, err := c.get(ctx, path)
		<-c.slots
		if err != nil || !found {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tree[path] = body
		if !strings.HasSuffix(path, "/") {
			return nil
		}
		for entry := range strings.Lines(string(body)) {
			if child, ok := childPath(path, entry); ok {
				if c.requests++; c.requests > maxRequests {
					return strangeTree("has no end")
				}
				c.visit(ctx, child)
			}
		}
		return nil
	})
}

// childPath returns the path that cloud-init reads for a listing's entry.
func childPath(directory, entry string) (string, bool) {
	entry = strings.TrimSpace(entry)
	name := strings.TrimSuffix(entry, "/")
	if match := numberedKey.FindStringSubmatch(entry); match != nil && name == entry {
		return directory + match[1] + "/openssh-key", true
	}
	isCredentials := strings.Contains("/"+strings.ToLower(name)+"/", "/security-credentials/")
	return directory + entry, fs.ValidPath(name) && name != "." && !isCredentials
}

func (c *crawler) prune(directory string, listing []byte) []byte {
	var kept []string
	for entry := range strings.Lines(string(listing)) {
		child, allowed := childPath(directory, entry)
		if _, fetched := c.tree[child]; allowed && fetched {
			kept = append(kept, strings.TrimSpace(entry))
		}
	}
	return []byte(strings.Join(kept, "\n"))
}

func strangeTree(problem string) error {
	return fault.New(fault.IMDSUnreachable, "the meta-data tree from IMDS "+problem,
		"check that imds_endpoint, if set, names an EC2 metadata service")
}
