package worker

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOneWorkerToADirectory(t *testing.T) {
	hostOnly(t)
	w := newWorker(t)
	if _, err := New(Config{Dir: string(w.dir)}); err == nil || !strings.Contains(err.Error(), "another worker") {
		t.Errorf("got %v", err)
	}
}

func TestALaterWorkerAdopts(t *testing.T) {
	w := newWorker(t)
	wait, open := gate()
	a := startReady(t, w, sh(wait+"ls; exit 7"))
	must(0, w.Close())
	if _, err := a.Wait(t.Context()); !errors.Is(err, ErrClosed) {
		t.Errorf("a wait after Close: %v", err)
	}

	w = workerIn(t, string(w.dir))
	if running := w.Running(); len(running) != 1 || running[0].Status().State != Started {
		t.Fatalf("adopted %v", running)
	}
	a = must(w.Attempt(a.ID()))
	open(a)
	status := must(a.Wait(t.Context()))
	if expect(t, status, "stopped exited 7"); readAll(t, a, OutputOptions{}) != "ready\ngate\n" || status.Usage.Network != nil {
		t.Errorf("%+v", status)
	}
	want := []string{"exec sh", "exec mkfifo", "exit mkfifo 0", "interrupted", "exec ls", "exit ls 0", "exit sh 7"}
	if got := story(events(t, a, TraceOptions{})); !slices.Equal(got, want) {
		t.Errorf("the trace: %q", got)
	}
}

func TestEndingsWithNoWorker(t *testing.T) {
	inLocalRuntimes(t, func(t *testing.T, w rig) {
		for want, script := range map[string]string{"stopped exited 7": "exit 7", "stopped oom-killed 137": "tail /dev/zero; sleep 600", "failed lost": "sleep 600"} {
			a := startReady(t, w, limited(pause+script, w.small()))
			shim := shimOf(t, w.Worker)
			must(0, w.Close())
			if resume(a); want == "failed lost" {
				syscall.Kill(shim, syscall.SIGKILL)
			}
			for awaitShimExit(a); len(members(a)) > 0; { // nothing outlives its shim
				time.Sleep(10 * time.Millisecond)
			}

			w = w.reopen(t)
			found := must(w.Attempt(a.ID()))
			if expect(t, found.Status(), want); readAll(t, found, OutputOptions{Stream: Stdout}) != "ready\n" || found.Status().StartedAt.IsZero() {
				t.Errorf("%+v", found.Status())
			}
			if <-found.released; len(members(a)) > 0 {
				t.Errorf("%s: left %v", want, members(a))
			}
		}
	})
}

func awaitShimExit(a *Attempt) {
	dir := must(a.openDir())
	defer dir.Close()
	lockShared(dir, 0)
}

func TestAShimThatCannotBeReached(t *testing.T) {
	w := newWorker(t)
	id := startReady(t, w, sh("echo ready; sleep 600")).ID()
	must(0, errors.Join(w.Close(), os.Remove(w.dir.attempt(id)+"/control")))
	must(0, workerIn(t, string(w.dir)).Close())
	a := must(workerIn(t, string(w.dir)).Attempt(id))
	expect(t, a.Status(), "started none")
	expect(t, must(a.Stop(t.Context(), time.Hour)), "stopped cancelled 137")
}

func TestATimeoutNeedsNoWorker(t *testing.T) {
	w := newWorker(t)
	a := must(w.Start(with(sh("sleep 600"), func(s *Spec) { s.Timeout = 500 * time.Millisecond })))
	must(0, w.Close())
	awaitShimExit(a)
	expect(t, must(workerIn(t, string(w.dir)).Attempt(a.ID())).Status(), "stopped timed-out 143")
}

func TestNothingIsLeftOver(t *testing.T) {
	dir, image := t.TempDir(), &Image{Layers: []string{busybox(t)}}
	must(0, workerIn(t, dir).Close()) // so that whatever the runtime opens once is open
	// The collector must not close what was forgotten.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	descriptors, mounts := len(must(os.ReadDir("/proc/self/fd"))), must(os.ReadFile("/proc/self/mountinfo"))

	w := workerIn(t, dir)
	var clients sync.WaitGroup
	for _, runtime := range append(Runtimes(), Process(), Process()) {
		_, err := runtime.Probe(t.Context())
		need(t, err)
		spec, count := Spec{Runtime: runtime}, 10
		if runtime.Capabilities().Images {
			spec.Image, count = image, 2
		}
		clients.Go(func() {
			for i := range count {
				spec.Program = []string{"echo", "no-such-program"}[i%2]
				a := must(w.Start(spec))
				readAll(t, a, OutputOptions{})
				events(t, a, TraceOptions{})
			}
		})
	}
	clients.Wait()
	must(0, w.Close())

	if now := len(must(os.ReadDir("/proc/self/fd"))); now > descriptors {
		t.Errorf("%d descriptors became %d", descriptors, now)
	}
	if now := must(os.ReadFile("/proc/self/mountinfo")); !slices.Equal(now, mounts) {
		t.Errorf("the mounts became\n%s", now)
	}
	for _, path := range w.cgroups.Root.Dirs() {
		if err := unix.Access(path, unix.F_OK); err == nil {
			t.Errorf("%s is left", path)
		}
	}
	if left := append(must(filepath.Glob(w.dir.live()+"/*")), must(filepath.Glob(w.dir.attempts()+"/*/container"))...); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
