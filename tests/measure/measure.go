// Package measure has what the benchmarks share. They report figures against
// their targets, and fail only if the work that they time goes wrong.
package measure

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
)

// Rounds is how often each variant runs.
func Rounds() int {
	rounds, _ := strconv.Atoi(os.Getenv("BOOTSEED_ROUNDS"))
	return max(rounds, 1)
}

// Interleave calls run for each variant in each round, starting one further on
// each time, so that drift and order favour none.
func Interleave(variants int, run func(variant int)) {
	for round := range Rounds() {
		for i := range variants {
			run((round + i) % variants)
		}
	}
}

// Sample is one quantity, measured several times.
type Sample []float64

// Quantile interpolates between the nearest values.
func (s Sample) Quantile(q float64) float64 {
	sorted, at := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	below := int(at)
	return sorted[below] + (at-float64(below))*(sorted[min(below+1, len(s)-1)]-sorted[below])
}

// Median is the middle value.
func (s Sample) Median() float64 { return s.Quantile(0.5) }

func (s Sample) String() string {
	return fmt.Sprintf("median %.4g, quartiles %.4g to %.4g, range %.4g to %.4g", s.Median(), s.Quantile(0.25), s.Quantile(0.75), s.Quantile(0), s.Quantile(1))
}

// Report logs a figure beside its target.
func Report(t testing.TB, what string, figure float64, relation string, target float64) {
	t.Helper()
	met := relation == "<=" && figure <= target || relation == ">=" && figure >= target
	t.Logf("%s: %.4g (target %s %g: %s)", what, figure, relation, target, map[bool]string{true: "met", false: "MISSED"}[met])
}

// APILatency delays each answer of the AWS APIs, but not of IMDS.
func APILatency(delay time.Duration) fakeaws.Interceptor {
	return func(call fakeaws.Call, _ http.HandlerFunc) http.HandlerFunc {
		if call.Service != fakeaws.IMDS {
			time.Sleep(delay)
		}
		return nil
	}
}

// RealStub returns the user-data that CAPA's own code writes for these facts.
func RealStub(t testing.TB, stub fakeaws.Stub) []byte {
	t.Helper()
	userData, err := exec.Command(os.Getenv("BOOTSEED_CAPA"), "-store", stub.Service, "-prefix", stub.Prefix,
		"-region", stub.Region, "-chunks", strconv.Itoa(stub.Chunks)).Output()
	if err != nil {
		t.Fatalf(`cannot run tests/capa: %v; use "make capa" or "make bench"`, err)
	}
	return userData
}
