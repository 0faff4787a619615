package sandbox

import (
	"os/exec"
	"slices"
	"testing"
)

// Put prepares "bootseed put" with fake credentials and a loopback endpoint.
func Put(t testing.TB, binary, endpoint string, args ...string) *exec.Cmd {
	t.Helper()
	if !isLoopback(endpoint) {
		t.Fatalf("the AWS endpoint %q is not an explicit loopback address", endpoint)
	}
	// The endpoint comes last, so that nothing in args can override it.
	cmd := exec.Command(binary, slices.Concat([]string{"put"}, args, []string{"--aws-endpoint", endpoint})...)
	cmd.Env = append(Env(), "AWS_REGION=eu-west-1")
	return cmd
}
