package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// runPage runs the sh blocks of a page as one script, for a user who has logged in.
func runPage(t *testing.T, page string) result {
	s := serve(t)
	script := "jobc login " + s.bundle + "\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../docs/"+page))), -1) {
		script += block[1]
	}
	shell := exec.Command("sh", "-ec", script)
	shell.Env = []string{"HOME=" + t.TempDir(), "PATH=" + bin + ":" + os.Getenv("PATH")}
	return execute(t, shell)
}

func TestTheTour(t *testing.T) {
	hostOnly(t)
	goroot := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	reach := exec.Command("test", "-x", goroot+"/bin/go")
	reach.SysProcAttr = &syscall.SysProcAttr{Credential: nobody}
	need(t, reach.Run() == nil, "a Go that nobody may run")
	runPage(t, "tour.md").want(0, holding("^package main\n", "cmd/gofmt\npackage main\n", "STOPPED 0", "exec .*/compile ", "oom-kill +tail", `STOPPED 137 \(oom-killed\)`), anything)
}

func TestTheAPIPage(t *testing.T) {
	hostOnly(t)
	runPage(t, "api.md").want(0, "1\n2\n3\n"+holding(`"succeeded": ?true`, `"jobs"`, `"KIND_EXEC"`, `"KIND_EXIT"`)+`\n\{\}`, anything)
}
