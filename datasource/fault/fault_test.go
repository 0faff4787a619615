package fault_test

import (
	"errors"
	"strings"
	"testing"

	"bootseed/internal/datasource/fault"
)

func TestOutsideTextStaysOnOneInertLine(t *testing.T) {
	got := fault.New(fault.StoreError, "a\nREADY=1\r\x1b[2J\u009b\u202e naïve", strings.Repeat("x", 1<<20))
	if want := `a\nREADY=1\r\x1b[2J\u009b\u202e naïve`; got.Message != want || len(got.Hint) > 4000 {
		t.Errorf("got %q and a hint of %d bytes", got.Message, len(got.Hint))
	}
}

func TestUnclassifiedErrorIsNotQuoted(t *testing.T) {
	if got := fault.From(errors.New("a payload")); strings.Contains(got.Error(), "a payload") {
		t.Error(got)
	}
}
