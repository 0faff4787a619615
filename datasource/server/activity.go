package server

import (
	"sync"
	"time"
)

// activity notes when the server was last of use.
type activity struct {
	mu                      sync.Mutex
	inFlight                int // requests for the EC2 paths
	started, ec2, anyRoutes time.Time
}

func (a *activity) begin(isEC2 bool) (end func()) {
	note := func(change int) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.anyRoutes = time.Now(); isEC2 {
			a.ec2, a.inFlight = a.anyRoutes, a.inFlight+change
		}
	}
	note(1)
	return func() { note(-1) }
}

// Quiet says how long ago the last request ended: for an EC2 path, and for any route.
func (s *Server) Quiet() (ec2, anyRoute time.Duration) {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.inFlight > 0 {
		return 0, 0
	}
	up := time.Since(a.started)
	return min(up, time.Since(a.ec2)), min(up, time.Since(a.anyRoutes))
}
