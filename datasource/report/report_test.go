package report_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"bootseed/internal/datasource/report"
)

func TestStuckConsoleBlocksNobody(t *testing.T) {
	path := filepath.Join(t.TempDir(), "console")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	unread, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	write := report.Console(path, report.NewLogger(io.Discard, false))
	for range 1000 { // far more than the pipe holds
		write(strings.Repeat("x", 3000))
	}
	start := make([]byte, 11)
	if _, err := io.ReadFull(unread, start); err != nil || string(start) != "bootseed: x" {
		t.Errorf("got %q, %v", start, err)
	}
}

func TestJournalLinesCarryTheirPriority(t *testing.T) {
	var out strings.Builder
	log := report.NewLogger(&out, true)
	log.Info("plain")
	log.With("a", 1).Error("two\n<0>lines")
	if want := "plain\n<3>two\\n<0>lines a=1\n"; out.String() != want {
		t.Errorf("got %q", &out)
	}
}
