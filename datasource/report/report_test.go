package report_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"bootseed/internal/datasource/report"
)

var stuck []*os.File

func TestStuckConsoleBlocksNobody(t *testing.T) {
	unread, console, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	// Neither end is closed: the writer outlives the test, and would find the number reused.
	stuck = append(stuck, unread, console)
	write := report.Console(fmt.Sprintf("/proc/self/fd/%d", console.Fd()), report.NewLogger(io.Discard, false))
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
