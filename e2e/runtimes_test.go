package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/container"
)

// The conformance suite in worker holds each runtime to the same endings and limits. These tests are
// of what the server and jobc add.

var runtimes = []string{"process", "runc", "gvisor"}

func needPrograms(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		_, err := exec.LookPath(program)
		need(t, err == nil, program+" on PATH, as ./task puts it")
	}
}

func needContainers(t *testing.T) {
	t.Helper()
	hostOnly(t)
	needPrograms(t, "busybox", "runc", "runsc")
}

// in returns the flags for a job in a runtime, and then rest.
func in(runtime, rootfs string, rest ...string) []string {
	if runtime == "process" {
		return rest
	}
	return append([]string{"--runtime", runtime, "--rootfs", rootfs}, rest...)
}

func runIn(runtime, rootfs string, rest ...string) []string {
	return append([]string{"run"}, in(runtime, rootfs, rest...)...)
}

// latch is like gate, for any runtime: a fifo in gVisor is not the host's.
const latch = "echo ready; until [ -e $JOB_DIR/go ]; do sleep 0.05; done; "

func (s *server) release(id string) { writeFile(s.t, filepath.Join(s.state, "files", id, "go"), "") }

// stopClean stops a server whose jobs have ended, and looks for what they may have left.
func (s *server) stopClean() {
	s.t.Helper()
	s.stop()
	s.wantNoCgroups()
	for _, path := range must(filepath.Glob("/proc/[0-9]*/mountinfo")) {
		if mounts, _ := os.ReadFile(path); strings.Contains(string(mounts), s.state) {
			s.t.Errorf("%s has:\n%s", path, mounts)
		}
	}
	if left := processes(s.state); len(left) > 0 {
		s.t.Errorf("left: %q", left)
	}
}

func TestTheChoiceOfRuntime(t *testing.T) {
	needContainers(t)
	rootfs := busyboxDir(t)
	s := (&server{args: []string{"--runtime", "runc"}, config: `
pools.plain.runtime = "process"
pools.sandbox = {runtime = "gvisor", runtimes = ["gvisor", "runc"]}
`}).start(t)
	for flags, want := range map[string]string{
		"--rootfs " + rootfs: "runc", "--pool plain": "process", "--pool sandbox --rootfs " + rootfs: "gvisor", "--pool sandbox --runtime RUNC --rootfs " + rootfs: "runc",
	} {
		// Only the host has /usr/share, and only gVisor has its name in dmesg.
		s.jobc(append(strings.Fields("run "+flags), "sh", "-c", "test -d /usr/share && echo process || { dmesg 2>&1 | grep -q gVisor && echo gvisor || echo runc; }")...).want(0, want+"\n", "")
		s.jobc("describe", s.newest()).want(0, holding("Runtime: +"+want+"\n"), "")
	}
	for flags, pattern := range map[string]string{
		"--pool sandbox --runtime process":                 "gvisor, runc",
		"--pool plain --runtime gvisor --rootfs " + rootfs: "process",
		"--runtime docker":                                 "docker",
		"--pool plain --rootfs " + rootfs:                  "image",
		"--pool sandbox":                                   "needs an image",
		"--runtime=":                                       "it is empty",
	} {
		s.jobc(append(strings.Fields("run "+flags), "true")...).refused(pattern)
	}
	s.jobc("pool").want(0, holding("ALLOWS", "\nsandbox +active +gvisor .* runc,gvisor "), "")
	s.jobc("info").want(0, holding("Runtime gvisor: +images, .*version", "GPUs: ", "Bridge: "), "")
	s.curl("/metrics").want(0, holding(`runtime="gvisor"`), "")
}

func TestAMissingRuntime(t *testing.T) {
	needContainers(t)
	rootfs, runsc := busyboxDir(t), openDir(t)+"/runsc"
	s := (&server{config: fmt.Sprintf(`runsc = %q
pools.strict = {runtime = "gvisor", runtimes = ["gvisor", "runc"]}
pools.lenient = {runtime = "gvisor", fallback = ["runc"]}
`, runsc)}).start(t)
	jobd(t, "check", "--state-dir", openDir(t)+"/state", "--config", s.configFile).want(0, holding("gvisor.*"+runsc), "")
	s.jobc("info").want(0, holding("Runtime gvisor: +not available: .*"+runsc), "")
	s.jobc("run", "--pool", "strict", "--rootfs", rootfs, "true").refused("gvisor is not available.*" + runsc)

	const fellBack = "jobc: job .{8} fell back to the runtime runc: .*gvisor.*\n"
	s.jobc("run", "--pool", "lenient", "--rootfs", rootfs, "true").want(0, "", fellBack)
	id := s.newest()
	s.jobc("status", id).want(0, "STOPPED 0\n", fellBack)
	s.jobc("describe", id).want(0, holding("Runtime: +runc\nFell back: .*"+runsc), "")
	s.jobc("start", "--pool", "lenient", "--rootfs", rootfs, "true").want(0, anything, fellBack)
	s.jobc("run", "--pool", "lenient", "--rootfs", rootfs, "--delay", "10ms", "true").want(0, "", "(jobc: .* is queued.*\n)?"+fellBack)
	array := strings.TrimSpace(s.jobc("start", "--pool", "lenient", "--rootfs", rootfs, "--array", "1-2", "true").stdout)
	s.jobc("wait", array).want(0, anything, fellBack)
	s.jobc("describe", array).want(0, holding("Runtime: +runc\nFell back: .*"+runsc), "")

	must(0, os.Symlink(must(exec.LookPath("runsc")), runsc))
	for _, pool := range []string{"strict", "lenient"} {
		s.jobc("run", "--pool", pool, "--rootfs", rootfs, "dmesg").want(0, holding("gVisor"), "")
	}
	must(0, os.Remove(runsc))
	s.jobc("run", "--pool", "strict", "--rootfs", rootfs, "true").want(125, "", "jobc: .*"+runsc+".*\n")
	s.jobc("run", "--pool", "lenient", "--rootfs", rootfs, "true").want(0, "", fellBack)
	s.jobc("info").want(0, holding("Runtime gvisor: +not available"), "")
}

func TestRunCarriesOnAcrossACrashInEachRuntime(t *testing.T) {
	needContainers(t)
	s, rootfs, runs := serve(t), busyboxDir(t), map[string]*running{}
	for _, runtime := range runtimes {
		run := s.background(runIn(runtime, rootfs, "--mount", rootfs+":/mnt/host:ro", "sh", "-c", "seq 5; "+latch+"/mnt/host/bin/seq 5; exit 7")...)
		run.expect(sequence(5) + "ready\n")
		runs[s.newest()] = run
	}
	s.crash()
	s.restart()
	for id, run := range runs {
		s.jobc("status", id).want(0, "STARTED\n", "")
		s.release(id)
		run.finish().want(7, sequence(5), "jobc: lost the connection.*\n")
	}
	s.stopClean()
}

func TestTheTableOfCapabilities(t *testing.T) {
	hostOnly(t)
	all := []worker.Runtime{worker.Process(), container.Runc(container.RuncConfig{}), container.GVisor(container.GVisorConfig{})}
	header := "| Capability | What it gives |"
	for _, runtime := range all {
		header += " `" + runtime.Name() + "` |"
	}
	_, table, found := strings.Cut(string(must(os.ReadFile("../docs/containers.md"))), header+"\n")
	if table, _, _ = strings.Cut(table, "\n\n"); !found {
		t.Fatalf("no table begins with %s", header)
	}
	listed := make([][]string, len(all))
	for _, row := range strings.Split(table, "\n")[1:] {
		cells := strings.Split(strings.ReplaceAll(row, " ", ""), "|")
		for i := range all {
			if cells[3+i] == "yes" {
				listed[i] = append(listed[i], strings.Trim(cells[1], "`"))
			}
		}
	}
	for i, runtime := range all {
		if has := runtime.Capabilities().Names(); !slices.Equal(listed[i], has) {
			t.Errorf("%s has %q, and the table says %q", runtime.Name(), has, listed[i])
		}
	}
}
