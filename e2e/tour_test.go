//go:build outside

package e2e

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestTheTour(t *testing.T) {
	hostOnly(t)
	goroot := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	reach := exec.Command("test", "-x", goroot+"/bin/go")
	reach.SysProcAttr = &syscall.SysProcAttr{Credential: nobody}
	need(t, reach.Run() == nil, "a Go that nobody may run")
	runPage(t, "tour.md").want(0, holding("^package main\n", "cmd/gofmt\npackage main\n", "STOPPED 0", "exec .*/compile ", "oom-kill +tail", `STOPPED 137 \(oom-killed\)`), anything)
}
