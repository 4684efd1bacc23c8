package worker

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func toFile(path string) func(*Spec) { return func(s *Spec) { s.OutputFiles.Stdout = path } }

func TestOutputAlsoGoesToFiles(t *testing.T) {
	inLocalRuntimes(t, func(t *testing.T, r rig) {
		a := must(r.Start(with(sh("echo out; echo err >&2"), func(s *Spec) { s.OutputFiles = OutputFiles{Stdout: "o", Stderr: "e"} })))
		expect(t, must(a.Wait(t.Context())), "stopped exited 0")
		files := string(must(os.ReadFile(a.Dir()+"/o"))) + string(must(os.ReadFile(a.Dir()+"/e")))
		if log := readAll(t, a, OutputOptions{}); files != "out\nerr\n" || len(log) != len(files) {
			t.Errorf("the files have %q, and the log %q", files, log)
		}
	})
}

func TestAnOutputFileIsWrittenAsTheJobsAccount(t *testing.T) {
	hostOnly(t)
	dir := mount(t, "tmpfs", "size=64k,mode=777")
	must(0, os.Chmod(dir+"/..", 0o755))
	w := newUntracedWorker(t)
	must(0, errors.Join(os.WriteFile(dir+"/roots", []byte("kept"), 0o644), syscall.Mkfifo(dir+"/pipe", 0o666), os.Chmod(dir+"/pipe", 0o666)))
	for _, path := range []string{dir + "/roots", dir + "/pipe", dir + "/no/such", "/proc/self/comm", "/dev/stdout", "/dev/zero"} {
		status, _ := run(t, w, here("echo written", toFile(path)))
		if status.Reason != StartFailed || !strings.Contains(status.Message, "cannot write its output to "+path) {
			t.Errorf("%s gave %+v", path, status)
		}
	}
	if got := string(must(os.ReadFile(dir + "/roots"))); got != "kept" {
		t.Errorf("root's file has %q", got)
	}

	for _, keep := range []bool{false, false, true} {
		run(t, w, here("echo line", func(s *Spec) {
			s.WorkDir = dir
			s.Here.Umask = 0o007
			s.OutputFiles = OutputFiles{Stdout: "own", Append: keep}
		}))
	}
	info := must(os.Stat(dir + "/own"))
	if got := string(must(os.ReadFile(dir + "/own"))); got != "line\nline\n" || info.Mode() != 0o660 || info.Sys().(*syscall.Stat_t).Uid == 0 {
		t.Errorf("its own file has %q, and is %+v", got, info)
	}

	must(0, errors.Join(os.WriteFile(dir+"/setuid", nil, 0), os.Chmod(dir+"/setuid", 0o777|os.ModeSetuid)))
	run(t, w, here("echo code", func(s *Spec) { s.OutputFiles = OutputFiles{Stdout: dir + "/setuid", Append: true} }))
	if must(os.Stat(dir+"/setuid")).Mode()&os.ModeSetuid != 0 {
		t.Error("it wrote to a setuid file of root's, which has kept that bit")
	}

	status, log := run(t, w, here("head -c 200000 /dev/zero", toFile(dir+"/large")))
	expect(t, status, "stopped output-failed 0")
	if status.Succeeded() || len(log) != 200000 || !strings.Contains(status.Message, "no space left") {
		t.Errorf("with %d bytes in its log, it is %+v", len(log), status)
	}
}

func TestASandboxedJobsOutputFileStaysInItsDirectory(t *testing.T) {
	hostOnly(t)
	w := newUntracedWorker(t)
	for _, path := range []string{"/dev/shm/x", "../x"} {
		if err := w.Check(with(sh("true"), toFile(path))); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s gave %v", path, err)
		}
	}
	dir := t.TempDir()
	must(0, os.Symlink("/dev/shm", dir+"/link")) // as an upload may have
	status, _ := run(t, w, with(sh("true"), func(s *Spec) {
		s.Dir = dir
		s.OutputFiles.Stdout = "link/x"
	}))
	if !strings.Contains(status.Message, "leads out of $JOB_DIR") {
		t.Errorf("through a link: %+v", status)
	}
}

func TestAnOutputFileIsNoWayAroundALimit(t *testing.T) {
	hostOnly(t)
	dir := mount(t, "tmpfs", "size=64m,mode=777")
	must(0, os.Chmod(dir+"/..", 0o755))
	w := newUntracedWorker(t)
	status, _ := run(t, w, here("head -c 17M /dev/zero", func(s *Spec) {
		s.OutputFiles.Stdout = dir + "/out"
		s.Limits = Limits{MemoryBytes: 16 << 20}
	}))
	if size := must(os.Stat(dir + "/out")).Size(); size > 16<<20 || status.Reason != OutputFailed {
		t.Errorf("with %d bytes in memory, it is %+v", size, status)
	}

	// The disk limit cannot see a deleted file that only the shim has open.
	a := must(w.Start(with(sh(pause+"rm out; sleep 1000"), toFile("out"))))
	awaitState(a, Started)
	isOpen := func() bool {
		links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
		return slices.ContainsFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return strings.Contains(target, a.ID().String()+"/"+filesName+"/out")
		})
	}
	if !isOpen() {
		t.Fatal("the test cannot see the shim's file")
	}
	resume(a)
	for isOpen() {
		time.Sleep(20 * time.Millisecond)
	}
	expect(t, must(a.Stop(t.Context(), 0)), "stopped cancelled 137")
}
