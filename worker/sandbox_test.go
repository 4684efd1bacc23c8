package worker

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestArgumentsArriveUnchanged(t *testing.T) {
	_, output := run(t, newWorker(t), Spec{Program: "printf", Args: []string{"[%s]", "$$", "${X}", "a b", "", "*", "--help", "é\n<"}})
	if output != "[$$][${X}][a b][][*][--help][é\n<]" {
		t.Errorf("got %q", output)
	}
}

func TestWhatAJobSees(t *testing.T) {
	dir := must(os.MkdirTemp("/var/lib", "jobd-test")) // not under /tmp, which is hidden anyway
	t.Cleanup(func() { os.RemoveAll(dir) })
	must(0, os.Chmod(dir, 0o755))
	w := workerIn(t, dir)
	t.Setenv("SECRET", "of the worker's")
	for script, want := range map[string]string{
		"id -un; id -G":                                     "nobody\n65534\n",
		"pwd; ls -A; echo a >f; cat f":                      "/run/job\na\n",
		"ls -A /tmp; echo a >/tmp/f":                        "",
		"cat /proc/1/comm; echo $PPID":                      "jobd-shim\n1\n",
		"tail -n +3 /proc/net/dev | wc -l":                  "1\n",
		"cut -d: -f3 /proc/self/cgroup | sort -u":           "/\n",
		"ls " + dir + " 2>&1 | grep -c 'Permission denied'": "1\n",
		"echo a >/dev/stdout; echo b >/dev/stderr; cat":     "a\nb\n",
		"env | grep -v -e ^JOB_ID= -e ^PWD= | sort":         "HOME=/run/job\nJOB_ATTEMPT=1\nJOB_DIR=/run/job\nLANG=C.UTF-8\nPATH=" + defaultPath + "\n",
		"exec grep -e SigBlk -e SigIgn /proc/self/status":   "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n",
	} {
		status, output := run(t, w, with(sh(script), func(s *Spec) { s.MergeStderr = true }))
		if output != want || !status.Succeeded() {
			t.Errorf("%s: got %q, which %s", script, output, status.Message)
		}
	}
}

func TestNamespaces(t *testing.T) {
	w := newWorker(t)
	for _, kind := range []string{"pid", "mnt", "net", "ipc", "uts", "cgroup"} {
		host := must(os.Readlink("/proc/self/ns/" + kind))
		for _, network := range []Sharing{0, Shared} {
			_, output := run(t, w, Spec{Program: "readlink", Args: []string{"/proc/self/ns/" + kind}, Network: network})
			if !strings.HasPrefix(output, kind) || (output == host+"\n") != (kind == "net" && network == Shared) {
				t.Errorf("the job has %q, the host %q", output, host)
			}
		}
	}
}

func TestSharedTmp(t *testing.T) {
	w := newWorker(t)
	file := must(os.CreateTemp("/tmp", "shared"))
	defer os.Remove(file.Name())
	defer file.Close()
	spec := Spec{Program: "ls", Args: []string{file.Name()}}
	if status, _ := run(t, w, spec); status.Obstacles.NotInTmp != file.Name() {
		t.Errorf("private: %+v", status)
	}
	spec.Tmp = Shared
	status, _ := run(t, w, spec)
	expect(t, status, "stopped exited 0")
}

func TestObstacles(t *testing.T) {
	w := newWorker(t)
	for _, c := range []struct {
		spec Spec
		want Obstacles
	}{
		{sh("exit 1"), Obstacles{}},
		{Spec{Program: "curl", Args: []string{"http://127.0.0.1:9"}}, Obstacles{Network: true}},
		{Spec{Program: "cat", Args: []string{"/etc/shadow"}}, Obstacles{Denied: "/etc/shadow"}},
		{Spec{Program: "touch", Args: []string{"file"}, WorkDir: "/usr"}, Obstacles{Unwritable: "/usr"}},
		{sh("head -c 1M /dev/zero >/tmp/f; exit 1"), Obstacles{TmpBytes: 1 << 20}},
	} {
		if status, output := run(t, w, c.spec); status.Obstacles != c.want {
			t.Errorf("%v: %+v; it wrote %q", c.spec.Args, status.Obstacles, output)
		}
	}
}

func TestASpareShimSeesTheHostsMountsAsTheyAreNow(t *testing.T) {
	dir := visibleDir(t)
	w := must(New(Config{Dir: t.TempDir(), Spares: true}))
	defer w.Close()
	spare := func() int {
		run(t, w, sh("true"))
		w.stock.making.Wait()
		for _, own := range w.stock.kinds {
			return own.ready[0].process.Pid
		}
		return 0
	}
	first := spare()
	if spare() == first {
		t.Fatalf("the spare %d was not used", first)
	}
	must(0, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	defer syscall.Unmount(dir, syscall.MNT_DETACH)
	must(0, os.WriteFile(dir+"/new", []byte("mounted"), 0o644))
	if _, output := run(t, w, sh("cat "+dir+"/new")); output != "mounted" {
		t.Errorf("got %q", output)
	}
}
