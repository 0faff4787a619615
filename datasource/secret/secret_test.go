package secret_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"bootseed/internal/datasource/secret"
)

func TestNoFormatterShowsTheBytes(t *testing.T) {
	value := secret.New([]byte("zzzz"))
	holder := struct{ Exported, hidden secret.Bytes }{value, value}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[2]s %[2]q %[2]x %[2]d", holder, value)
	_ = json.NewEncoder(&out).Encode(holder)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "a", value, "b", holder)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "a", value, "b", holder)
	for _, spelling := range []string{"zzzz", "122 122", "0x7a, 0x7a", "7a7a7a7a", "enp6eg"} {
		if strings.Contains(out.String(), spelling) {
			t.Errorf("%s shows in %s", spelling, &out)
		}
	}
	if string(value.Reveal()) != "zzzz" {
		t.Errorf("Reveal gave %q", value.Reveal())
	}
}
