//go:build vm

package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

// These tests change the machine's mounts and cgroups, so they are only for the VM.

// automount serves a direct automount at dir, which gets a tmpfs with one file once it is asked for.
func automount(t *testing.T, dir string) {
	const ready, tokenOffset = 0x9360, 8 // AUTOFS_IOC_READY, and where a request has what that takes
	requests, kernelsEnd, _ := os.Pipe()
	defer kernelsEnd.Close()
	must(0, os.MkdirAll(dir, 0o755))
	must(0, unix.Mount("test", dir, "autofs", 0, fmt.Sprintf("fd=%d,minproto=5,maxproto=5,direct", kernelsEnd.Fd())))
	control := must(os.Open(dir))
	t.Cleanup(func() { requests.Close(); control.Close() })
	go func() {
		request := make([]byte, 512)
		for errorOf(requests.Read(request)) == nil {
			if errorOf(os.Stat(dir+"/file")) != nil {
				must(0, unix.Mount("test", dir, "tmpfs", 0, ""))
				must(0, os.WriteFile(dir+"/file", []byte("served\n"), 0o644))
			}
			unix.IoctlSetInt(int(control.Fd()), ready, int(binary.NativeEndian.Uint32(request[tokenOffset:])))
		}
	}()
}

func TestAnIdleAutomountCanBeMounted(t *testing.T) {
	top := openDir(t)
	must(0, unix.Mount("test", top, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { unix.Unmount(top, unix.MNT_DETACH) })
	must(0, unix.Mount("", top, "", unix.MS_SHARED, "")) // as systemd has all mounts
	automount(t, top+"/direct")
	automount(t, top+"/homes/ann")
	must(0, os.Mkdir(top+"/target", 0o755))
	s := serve(t)
	s.jobc("run", "--mount", top+"/direct:"+top+"/target:ro", "cat", top+"/target/file").want(0, "served\n", "")
	s.jobc("run", "--mount", top+"/homes:"+top+"/target", "cat", top+"/target/ann/file").want(0, "served\n", "")
}

func TestJobsStayInAPodThatHasAProbe(t *testing.T) {
	dir, enter := session(t)
	probe := background(t, exec.Command(enter[0], append(enter[1:], "sh", "-c", "echo ready; exec sleep 600")...)).expect("ready\n")
	(&server{wrapper: append(enter, "env", "KUBERNETES_SERVICE_HOST=192.0.2.1")}).start(t).wantLimitsBeneath(dir)
	if got := string(must(os.ReadFile(dir + "/cgroup.procs"))); got != fmt.Sprintln(probe.Process.Pid) {
		t.Errorf("the pod's cgroup is left with %q", got)
	}
}

func init() { spareDisk = "/dev/vdc" }
