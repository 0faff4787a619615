package metadata

import (
	"context"
	"sync"
	"time"
)

// requestsPerSecond keeps well under the 1,024 packets a second that IMDS shares
// with DNS and NTP: a request takes about five, if it has a connection to itself.
// It is more than a usual tree needs, so only a large one, or a repeat, waits.
const requestsPerSecond = 120

// Pacer spaces out the requests of all the crawls that share it.
type Pacer struct {
	mu     sync.Mutex
	starts [requestsPerSecond]time.Time // a ring, of the latest requests
	oldest int
}

func (p *Pacer) wait(ctx context.Context) {
	if ctx.Err() != nil {
		return // a crawl that has been given up must not use up the next one's turns
	}
	p.mu.Lock()
	start := p.starts[p.oldest].Add(time.Second)
	if now := time.Now(); start.Before(now) {
		start = now
	}
	p.starts[p.oldest], p.oldest = start, (p.oldest+1)%len(p.starts)
	p.mu.Unlock()
	select {
	case <-time.After(time.Until(start)):
	case <-ctx.Done():
	}
}
