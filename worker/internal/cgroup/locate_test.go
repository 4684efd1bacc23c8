package cgroup

import (
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestFindHierarchy(t *testing.T) {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(`
1 0 0:1 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
2 0 0:2 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 /other /mnt/other rw - cgroup cgroup rw,memory
4 0 0:3 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
5 0 0:4 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
`[1:]), nil)
	if err != nil {
		t.Fatal(err)
	}
	membership := "4:cpuset:/set\n3:cpu,cpuacct:/a:b\n2:memory:/docker/abc/inner\n1:pids:/\n0::/user.slice\n"
	for name, want := range map[string]string{
		"cpu":    "/sys/fs/cgroup/cpu,cpuacct/a:b",
		"memory": "/sys/fs/cgroup/memory/inner",
		"pids":   "",
		"":       "/sys/fs/cgroup/unified/user.slice",
	} {
		if got, found := findHierarchy(membership, mounts, name); got.own != want || found != (want != "") {
			t.Errorf("%q: got %q, want %q", name, got.own, want)
		}
	}
}
