package status

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"bootseed/internal/datasource/fault"
)

// Recorder holds the status and announces its changes. It is safe for
// concurrent use.
type Recorder struct {
	log      *slog.Logger
	announce Announcer
	changed  chan struct{}

	mu       sync.Mutex
	status   Status
	warnings map[string]string // by topic
}

// Announcer takes the lines that matter to someone who cannot log in, and
// writes them to both the log and the console.
type Announcer func(level slog.Level, line string)

// NewRecorder starts in Waiting.
func NewRecorder(version string, log *slog.Logger, announce Announcer) *Recorder {
	r := &Recorder{
		log: log, announce: announce, changed: make(chan struct{}, 1), warnings: map[string]string{},
		status: Status{State: Waiting, Version: version, PhaseSeconds: map[Phase]float64{}, Retries: map[fault.Code]int{}},
	}
	r.signal()
	return r
}

// Status returns a copy of the current status.
func (r *Recorder) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.status
	s.PhaseSeconds, s.Retries = maps.Clone(s.PhaseSeconds), maps.Clone(s.Retries)
	s.Warnings = []string{}
	for _, topic := range slices.Sorted(maps.Keys(r.warnings)) {
		s.Warnings = append(s.Warnings, r.warnings[topic])
	}
	return s
}

// Restore takes over the status of an earlier process. Its warnings last until
// the function that it returns is called, since new work finds its own.
func (r *Recorder) Restore(earlier Status) (withdrawWarnings func()) {
	r.Update(func(s *Status) {
		maps.Copy(s.PhaseSeconds, earlier.PhaseSeconds)
		maps.Copy(s.Retries, earlier.Retries)
		earlier.PhaseSeconds, earlier.Retries = s.PhaseSeconds, s.Retries
		*s = earlier
	})
	topic := func(i int) string { return fmt.Sprint("restored ", i) }
	for i, warning := range earlier.Warnings {
		r.setWarning(topic(i), warning)
	}
	return func() {
		for i := range earlier.Warnings {
			r.Withdraw(topic(i))
		}
	}
}

// Changed delivers a signal after one or more changes, to a single reader.
func (r *Recorder) Changed() <-chan struct{} { return r.changed }

// Update changes the status and announces nothing.
func (r *Recorder) Update(change func(*Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
	r.signal()
}

func (r *Recorder) signal() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// Time starts a phase; the function that it returns ends it.
func (r *Recorder) Time(phase Phase) (stop func()) {
	start := time.Now()
	return func() { r.Update(func(s *Status) { s.PhaseSeconds[phase] = time.Since(start).Seconds() }) }
}

// Retrying counts a retry, and shows its cause if the boot is waiting on it.
func (r *Recorder) Retrying(cause *fault.Fault) {
	var line string
	r.Update(func(s *Status) {
		s.Retries[cause.Code]++
		if s.State == Waiting {
			s.Error = cause
			if s.Retries[cause.Code] == 1 {
				line = s.Summary()
			}
		}
	})
	if line != "" {
		r.log.Warn(line)
	}
}

// StillWaiting announces a long wait, with its cause.
func (r *Recorder) StillWaiting(elapsed, deadline time.Duration) {
	if s := r.Status(); s.State == Waiting {
		r.Announce(slog.LevelWarn, fmt.Sprintf("%s (%v of at most %v)", s.Summary(), elapsed.Round(time.Second), deadline))
	}
}

// Finish records and announces the outcome: Ready, or Failed with a cause.
func (r *Recorder) Finish(cause *fault.Fault) {
	state, level := Ready, slog.LevelInfo
	if cause != nil {
		state, level = Failed, slog.LevelError
	}
	// Announced first, so that whoever sees the new state finds it in the log.
	s := r.Status()
	s.State, s.Error = state, cause
	r.Announce(level, s.Summary())
	r.Update(func(s *Status) { s.State, s.Error = state, cause })
}

// Warn sets the warning on a topic, and announces it if the topic had none.
func (r *Recorder) Warn(topic, format string, args ...any) {
	text := fault.Printable(fmt.Sprintf(format, args...))
	if r.setWarning(topic, text) == "" {
		r.Announce(slog.LevelWarn, "warning: "+text)
	}
}

// Withdraw removes the warning on a topic, if there is one.
func (r *Recorder) Withdraw(topic string) { r.setWarning(topic, "") }

func (r *Recorder) setWarning(topic, text string) (previous string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if previous = r.warnings[topic]; previous == text {
		return previous
	}
	if r.warnings[topic] = text; text == "" {
		delete(r.warnings, topic)
	}
	r.signal()
	return previous
}

// Announce writes a line to the log and the console.
func (r *Recorder) Announce(level slog.Level, line string) { r.announce(level, line) }
