package report

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"bootseed/internal/datasource/fault"
)

// NewLogger writes each message as one unquoted line, so that the log has the
// same words as the console. For the journal a line starts with its priority;
// otherwise, with the time.
func NewLogger(out io.Writer, journal bool) *slog.Logger {
	return slog.New(&lineHandler{out: out, journal: journal, mu: new(sync.Mutex)})
}

type lineHandler struct {
	out     io.Writer
	journal bool
	attrs   []slog.Attr
	mu      *sync.Mutex
}

func (h *lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h *lineHandler) Handle(_ context.Context, record slog.Record) error {
	prefix := fmt.Sprintf("%s %-5s ", record.Time.Format("15:04:05.000"), record.Level)
	if h.journal {
		prefix = map[slog.Level]string{slog.LevelWarn: "<4>", slog.LevelError: "<3>"}[record.Level]
	}
	line := record.Message
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := io.WriteString(h.out, prefix+fault.Printable(line)+"\n")
	return err
}

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	with.attrs = slices.Concat(h.attrs, attrs)
	return &with
}

// WithGroup flattens groups: a line has no nesting.
func (h *lineHandler) WithGroup(string) slog.Handler { return h }
