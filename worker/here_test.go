package worker

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func here(script string, change func(*Spec)) Spec {
	spec := sh(script)
	spec.Here = &Here{Umask: 0o027, Environ: []string{"JOB_ID=outer", "JOB_NAME=mine", "RAW=\xff", "BOTH=captured"}, Rlimits: map[string]uint64{"nofile": 300}}
	spec.WorkDir = "/"
	return with(spec, change)
}

func TestOwnWorkHasNoSandbox(t *testing.T) {
	needRoot(t)
	w := newWorker(t)
	input := t.TempDir()
	must(0, errors.Join(os.Chmod(input, 0o755), os.WriteFile(input+"/file", []byte("input\n"), 0o644)))
	const script = `id -un; umask; ulimit -n; echo $JOB_ID $JOB_NAME $RAW $BOTH $PWD; grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status
		readlink /proc/self/ns/pid; readlink /proc/self/ns/net; echo result >$JOB_DIR/out; cat $JOB_INPUTS/in/file`
	for _, account := range []string{"nobody", "root"} {
		a := must(w.Start(here(script, func(s *Spec) {
			s.ID = ID{Job: account, Attempt: 1}
			s.RunAs = account
			s.Env = map[string]string{"BOTH": "given"}
			s.Inputs = map[string]string{"in": input}
		})))
		want := fmt.Sprintf("%s\n0027\n300\n%[1]s mine \xff given /\nNoNewPrivs:\t0\nSeccomp:\t0\n%s\n%s\ninput\n",
			account, must(os.Readlink("/proc/self/ns/pid")), must(os.Readlink("/proc/self/ns/net")))
		if got := readAll(t, a, OutputOptions{}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := string(must(os.ReadFile(a.Dir() + "/out"))); got != "result\n" {
			t.Errorf("its directory has %q", got)
		}
	}

	// Of the worker's own directory, a job sees only its own.
	_, listed := run(t, w, here("ls "+w.dir.attempts(), func(s *Spec) { s.ID = ID{Job: "looker", Attempt: 1} }))
	if listed != "looker.1\n" {
		t.Errorf("it sees %q", listed)
	}
	_, output := run(t, w, here("touch /var/tmp/own-work; readlink /proc/self/ns/net", func(s *Spec) {
		s.Network = Private
		s.Tmp = Private
	}))
	if strings.Contains(output, must(os.Readlink("/proc/self/ns/net"))) || !strings.Contains(output, "net:") {
		t.Errorf("with a network of its own: %q", output)
	}
	if os.Remove("/var/tmp/own-work") == nil {
		t.Error("with a /tmp of its own, it wrote to the host's")
	}
}

func TestOwnWorkStopsCleanly(t *testing.T) {
	needRoot(t)
	const script = `setsid sh -c 'trap "echo >$JOB_DIR/ended; exit" TERM; echo ready; while :; do sleep 0.05; done' & wait`
	a := startReady(t, newWorker(t), here(script, func(*Spec) {}))
	expect(t, must(a.Stop(t.Context(), time.Minute)), "stopped cancelled 143")
	if _, err := os.Stat(a.Dir() + "/ended"); err != nil {
		t.Errorf("the process in another session got no SIGTERM: %v", err)
	}
}

func TestWhatOwnWorkCannotHave(t *testing.T) {
	for want, change := range map[string]func(*Spec){
		"no --mount":        func(s *Spec) { s.Mounts = []Mount{{Source: "/srv", Target: "/mnt/srv"}} },
		"no allow-list":     func(s *Spec) { s.Allow = []string{"/bin"} },
		"no bridged one":    func(s *Spec) { s.Network = Bridged },
		"the umask":         func(s *Spec) { s.Here.Umask = 0o1000 },
		"none of the":       func(s *Spec) { s.Here.Rlimits["nproc"] = 1 },
		"is not NAME=VALUE": func(s *Spec) { s.Here.Environ = []string{"A=\x00"} },
		"limit of 1 MiB":    func(s *Spec) { s.Here.Environ = []string{"A=" + strings.Repeat("x", 1<<20)} },
	} {
		if err := here("true", change).Check(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
}
