// Package testenv says which tests may run here, and builds the programs that they start. It is only for jobd's own tests.
//
// A plain go test runs what any account can, with nothing but Go. A test that needs more calls [Need], and runs only
// under the build tag integration, which ./task test sets.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Need skips a test that needs more than Go, unless this is an integration run. There it skips only if the need is not
// met, and with CI=true it fails instead, since CI must run every test.
func Need(t testing.TB, met bool, what string) {
	t.Helper()
	switch {
	case !Integration:
		t.Skipf("this test needs %s; ./task test runs it", what)
	case met:
	case os.Getenv("CI") == "true":
		t.Fatalf("this test needs %s", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// NeedRoot is [Need] for root's rights.
func NeedRoot(t testing.TB) {
	t.Helper()
	Need(t, os.Geteuid() == 0, "root")
}

// MayUseRoot is whether this is an integration run by root. A plain run uses none of root's rights, even if it has them.
func MayUseRoot() bool {
	return Integration && os.Geteuid() == 0
}

// module is the path of jobd's.
const module = "github.com/jobd/jobd/"

// Build compiles some of the module's commands, such as worker/cmd/jobd-shim, into a directory. They are built as
// ./task build does, so the two share Go's cache.
func Build(dir string, commands ...string) error {
	args := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", dir + "/"}
	for _, command := range commands {
		args = append(args, module+command)
	}
	build := exec.Command("go", args...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
