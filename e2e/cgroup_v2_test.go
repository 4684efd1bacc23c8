//go:build vm

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// These tests make top-level cgroups, so they are only for the VM, where that disturbs nobody.

// session makes a cgroup, and returns it with a command that executes its arguments there.
func session(t *testing.T) (dir string, enter []string) {
	dir = "/sys/fs/cgroup/" + t.Name()
	must(0, os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu +memory +io +pids"), 0))
	must(0, os.Mkdir(dir, 0o755))
	t.Cleanup(func() {
		eventually(t, func() string {
			if err := os.Remove(dir); err != nil {
				return err.Error()
			}
			return ""
		})
	})
	return dir, []string{"sh", "-c", "echo $$ >" + dir + `/cgroup.procs && exec "$@"`, "-"}
}

func (s *server) wantLimitsBeneath(parent string) {
	s.t.Helper()
	if root := s.cgroupRoots()[0]; filepath.Dir(root) != parent {
		s.t.Errorf("the jobs are in %s", root)
	}
	s.jobc("info").want(0, holding("Cgroups: +v2"), "")
	s.jobc("run", "--cpus", "2", "--memory", "32M", "--pids", "7", "sh", "-c", "cd /sys/fs/cgroup; cat cpu.max memory.max pids.max; tail /dev/zero").
		want(137, "200000 100000\n33554432\n7\n", holding("limit of 32MiB"))
	s.stop()
	s.wantNoCgroups()
}

func TestFromACgroupSharedWithAShell(t *testing.T) {
	dir, enter := session(t)
	background(t, exec.Command(enter[0], append(enter[1:], "sh", "-c", "echo ready; exec sleep 600")...)).expect("ready\n")
	(&server{wrapper: enter}).start(t).wantLimitsBeneath("/sys/fs/cgroup")
	if enabled := must(os.ReadFile(dir + "/cgroup.subtree_control")); strings.TrimSpace(string(enabled)) != "" {
		t.Errorf("the shell's cgroup now has %s", enabled)
	}
}

func TestFromACgroupOfItsOwn(t *testing.T) {
	dir, enter := session(t)
	s := (&server{wrapper: enter}).start(t)
	s.wantLimitsBeneath(dir)
	s.restart() // which works only if it left the cgroup as it found it
	s.wantLimitsBeneath(dir)
}

func TestCgroupParent(t *testing.T) {
	dir, _ := session(t)
	serve(t, "--cgroup-parent", "/"+t.Name()).wantLimitsBeneath(dir)
}

func TestAJobIsAdoptedFromAnotherCgroup(t *testing.T) {
	dir, enter := session(t)
	s := (&server{wrapper: enter}).start(t)
	id := s.submit("sleep", "600")
	s.crash()
	s.wrapper = nil
	s.restart()
	s.jobc("stop", id).want(0, `STOPPED 143 \(cancelled\)\n`, "")
	s.stop()
	if left := must(filepath.Glob(dir + "/jobd-*")); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestWithoutRootInADelegatedCgroup(t *testing.T) {
	dir, _ := session(t)
	for _, name := range []string{".", "cgroup.procs", "cgroup.subtree_control"} {
		must(0, os.Chown(dir+"/"+name, 65534, 65534))
	}
	enter := fmt.Sprintf(`echo $$ >%s/cgroup.procs && exec unshare --setgid 65534 --setuid 65534 "$@"`, dir)
	(&server{state: dirOfNobody(t), wrapper: []string{"sh", "-c", enter, "-"}}).start(t).wantLimitsBeneath(dir)
}
