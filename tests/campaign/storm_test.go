//go:build campaign

package campaign

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

const (
	eventServed     = "crawl: payload served"
	eventRescued    = "crawl: rescue served"
	eventGuarded    = "crawl: refused after a restart"
	eventDelete     = "deletes checked against the disk"
	eventDiskFull   = "fault: full disk"
	eventKill       = "fault: kill -9"
	eventDrop       = "fault: dropped connection"
	eventCut        = "fault: answer cut short"
	eventStall      = "fault: stalled connection"
	eventServerErr  = "fault: 5xx"
	eventThrottle   = "fault: throttling"
	eventLateRole   = "fault: late credentials"
	eventTruncation = "fault: truncated chunk"
	eventSwap       = "fault: swapped chunk"
)

// requiredEvents stop the campaign from passing by doing nothing.
var requiredEvents = []string{
	eventServed, eventRescued, eventGuarded, eventDelete, eventDiskFull, eventKill, eventDrop,
	eventCut, eventStall, eventServerErr, eventThrottle, eventLateRole, eventTruncation, eventSwap,
}

// storm is one boot's faults. With only run set, it has none.
type storm struct {
	run  *run
	salt uint64
	// Chances for each call.
	storeFaults, imdsFaults, damage, kills float64
	lateCredentials                        int // refusals before the role appears
	// killAtUserData keeps the daemon down for as long as cloud-init tries to read user-data.
	killAtUserData bool

	mu     sync.Mutex
	tries  map[string]int
	killed int
	ended  bool
	timers sync.WaitGroup

	down bool // guarded by run.process
}

func newStorm(r *run) *storm {
	return &storm{
		run: r, salt: r.random.Uint64(),
		storeFaults: pick(r.random, 0, 0.2, 0.4, 0.9), imdsFaults: pick(r.random, 0, 0, 0.02, 0.1),
		damage: pick(r.random, 0, 0, 0.15), kills: pick(r.random, 0, 0.1, 0.3),
		lateCredentials: pick(r.random, 0, 0, 2, 8),
		killAtUserData:  r.daemon.Listen != "" && r.random.IntN(4) == 0,
	}
}

// dice depend on the call and how often it was made, not on the order of calls.
func (s *storm) dice(call string) (_ *rand.Rand, try int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tries == nil {
		s.tries = map[string]int{}
	}
	s.tries[call]++
	hash := fnv.New64()
	fmt.Fprint(hash, call, s.tries[call])
	return rand.New(rand.NewPCG(s.salt, hash.Sum64())), s.tries[call]
}

func (s *storm) intercept(call fakeaws.Call, normal http.HandlerFunc) http.HandlerFunc {
	r := s.run
	if call.IsDelete() {
		if r.ledger.count(eventDelete); !r.isSaved() {
			r.breaks(deletedUnsaved, call.Name)
		}
	}
	dice, try := s.dice(call.Action + call.Name)
	faults, kills := s.storeFaults, s.kills
	if call.Service == fakeaws.IMDS {
		faults, kills = s.imdsFaults, s.kills/30 // there are far more of these
	}
	s.maybeKill(dice, kills)

	event, handler := "", http.HandlerFunc(nil)
	switch {
	case strings.HasSuffix(call.Name, "security-credentials/") && try <= s.lateCredentials:
		event, handler = eventLateRole, http.NotFound
	case dice.Float64() < faults:
		event, handler = s.transientFault(dice, normal)
	case call.IsRead() && dice.Float64() < s.damage:
		chunk := r.chunks[int(call.Name[len(call.Name)-1]-'0')]
		if event, handler = eventTruncation, fakeaws.Value(call, chunk[:1+dice.IntN(len(chunk)-1)]); dice.IntN(2) == 0 {
			event, handler = eventSwap, fakeaws.Value(call, pick(dice, r.chunks...))
		}
	default:
		return nil
	}
	r.ledger.count(event)
	return handler
}

func (s *storm) transientFault(dice *rand.Rand, normal http.HandlerFunc) (string, http.HandlerFunc) {
	switch dice.IntN(5) {
	case 0:
		return eventDrop, fakeaws.Drop
	case 1:
		// The call takes effect, but its answer is lost part of the way through.
		return eventCut, func(w http.ResponseWriter, r *http.Request) {
			whole := httptest.NewRecorder()
			normal(whole, r)
			w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()+1))
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Next(dice.IntN(whole.Body.Len() + 1)))
		}
	case 2:
		return eventStall, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(pick(dice, 50*time.Millisecond, 200*time.Millisecond, 600*time.Millisecond, time.Minute)):
			case <-r.Context().Done():
			}
			fakeaws.Drop(w, r)
		}
	case 3:
		// The payload in an error's text, as a broken proxy might echo it.
		return eventServerErr, fakeaws.APIError(pick(dice, 500, 502, 503), "InternalServiceError", string(s.run.payload))
	}
	return eventThrottle, fakeaws.APIError(pick(dice, 400, 429), "ThrottlingException", "Rate exceeded")
}

// maybeKill kills the daemon a random moment after a call, and restarts it.
// The moments are short, so as to land in the verify and the write too.
func (s *storm) maybeKill(dice *rand.Rand, chance float64) {
	const maxKills = 4
	s.mu.Lock()
	defer s.mu.Unlock()
	if dice.Float64() >= chance || s.ended || s.killed == maxKills {
		return
	}
	s.killed++
	delay, downtime := time.Duration(dice.Int64N(1<<(17+dice.IntN(10)))), time.Duration(dice.IntN(80))*time.Millisecond
	s.timers.Go(func() {
		time.Sleep(delay)
		s.kill()
		time.Sleep(downtime)
		s.revive()
	})
}

func (s *storm) beforeRead(path string) {
	dice, try := s.dice("cloud-init " + path)
	switch {
	case path == "user-data" && s.killAtUserData && try == 1:
		s.kill()
	case path == "meta-data/" && s.killAtUserData && try == 1:
		s.revive()
		s.awaitListening()
	case path == "user-data" || path == "meta-data/":
		s.maybeKill(dice, s.kills)
	default:
		s.maybeKill(dice, s.kills/30)
	}
}

func (s *storm) kill() {
	s.run.process.Lock()
	defer s.run.process.Unlock()
	if !s.down {
		s.down = true
		s.run.daemon.Stop(syscall.SIGKILL)
		s.run.ledger.count(eventKill)
	}
}

func (s *storm) revive() {
	s.run.process.Lock()
	defer s.run.process.Unlock()
	if s.down {
		s.down = false
		s.run.daemon.Start(s.run)
	}
}

func (s *storm) awaitListening() {
	sandbox.Await(s.run, "the daemon to listen", func() bool {
		code, _, _ := cloudinit.Do(s.run.Context(), http.MethodGet, "http://"+s.run.daemon.Listen+"/healthz")
		return code == http.StatusOK
	})
}

// end waits for the kills that are under way, and allows no more.
func (s *storm) end() {
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	s.timers.Wait()
}
