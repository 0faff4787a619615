package metadata

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestNoSecondHasMoreThanItsShareOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listing := "instance-id"
		for i := range 200 {
			listing += fmt.Sprint("\nkey", i)
		}
		var mu sync.Mutex
		var requests []time.Time
		pacer := new(Pacer)
		for range 2 {
			tree, err := Crawl(t.Context(), pacer, func(_ context.Context, path string) ([]byte, bool, error) {
				mu.Lock()
				defer mu.Unlock()
				requests = append(requests, time.Now())
				return []byte(listing), path != identityRoot, nil
			})
			if err != nil || len(tree) != 202 {
				t.Fatalf("%d keys, %v", len(tree), err)
			}
		}
		if wait := requests[requestsPerSecond-1].Sub(requests[0]); wait != 0 {
			t.Errorf("a tree of the usual size would wait %v", wait)
		}
		for i, at := range requests[requestsPerSecond:] {
			if at.Sub(requests[i]) < time.Second {
				t.Fatalf("request %d came too soon", i+requestsPerSecond)
			}
		}
	})
}
