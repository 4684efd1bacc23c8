package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// ownNetwork makes network and mount namespaces, and returns a command that executes its arguments there.
// CNI turns forwarding on, and keeps firewall rules and files, which must not be this machine's own.
func ownNetwork(t *testing.T) []string {
	need(t, os.Geteuid() == 0, "root")
	const setUp = "mkdir -p /var/lib/cni; mount -t tmpfs cni /var/lib/cni; mount -t tmpfs run /run; ip link set lo up; echo ready; exec sleep 1200"
	holder := background(t, exec.Command("unshare", "--net", "--mount", "sh", "-ec", setUp)).expect("ready\n")
	return []string{must(exec.LookPath("nsenter")), "--net", "--mount", "--target", strconv.Itoa(holder.Process.Pid)}
}

func TestABridgedNetwork(t *testing.T) {
	needContainers(t)
	needPrograms(t, "ip", "iptables-save", "nsenter")
	enter, rootfs := ownNetwork(t), busyboxDir(t)
	s := (&server{user: user{enter: enter}, args: []string{"--bridge-subnet", "10.99.0.0/24", "--bridge-allow", "host:8001"}, config: "users.plain.role = 'operator'"}).start(t)
	inside := func(argv ...string) result {
		return execute(t, exec.Command(enter[0], slices.Concat(enter[1:], argv)...))
	}
	tornDown := func() string {
		rules := regexp.MustCompile(`(?m)^.*10\.99\.0\.[1-9].*$`).FindString(inside("iptables-save").want(0, anything, anything).stdout)
		return rules + inside("ip", "-o", "link", "show", "type", "veth").stdout + inside("find", s.state, "-name", "10.99.0.*").stdout
	}
	s.jobc("info").want(0, holding("Bridge: +available"), "")
	plain := s.issue("plain")
	plain.jobc("run", "--network", "bridge", "true").refused("networks")
	s.jobc("user", "set", "wired", "--role", "operator", "--networks", "bridge").want(0, holding("networks=bridge"), "")
	s.issue("wired").jobc("run", "--network", "bridge", "busybox", "ip", "route").want(0, holding("default via 10.99.0.1"), "")
	site := filepath.Dir(writeFile(t, t.TempDir()+"/index.html", "the host\n"))
	for _, port := range []string{"8001", "8002"} {
		background(t, exec.Command(enter[0], slices.Concat(enter[1:], []string{"busybox", "httpd", "-f", "-p", port, "-h", site})...))
		eventually(t, func() string { return inside("curl", "-sS", "--noproxy", "*", "127.0.0.1:"+port).stderr })
	}
	for _, runtime := range runtimes {
		const script = "busybox wget -qO- 10.99.0.1:8001; busybox wget -qO- 10.99.0.1:8002"
		s.jobc(runIn(runtime, rootfs, "--network", "bridge", "sh", "-c", script)...).want(1, "the host\n", holding("Connection refused"))
	}
	eventually(t, tornDown)

	var ids []string
	for _, runtime := range runtimes {
		id := s.submit(in(runtime, rootfs, "--network", "bridge", "sh", "-c", "echo "+runtime+" >index.html; busybox httpd -p 8000; "+latch)...)
		s.background("stream", id).expect("ready\n").Process.Kill()
		ids = append(ids, id)
	}
	s.crash()
	s.restart()
	for i, id := range ids {
		address := regexp.MustCompile(`Address: +(10\.99\.0\.\d+)`).FindStringSubmatch(s.jobc("describe", id).stdout)
		if address == nil {
			t.Fatalf("the job in %s has no address", runtimes[i])
		}
		inside("curl", "-sS", "--noproxy", "*", "--max-time", "30", "http://"+address[1]+":8000/").want(0, runtimes[i]+"\n", "")
	}
	if left := tornDown(); !strings.Contains(left, "veth") {
		t.Errorf("while they run, there is only %q", left)
	}

	s.crash()
	for _, id := range ids {
		s.release(id)
	}
	shims := s.cgroupRoots()[0] + "/shims/cgroup.procs"
	eventually(t, func() string { return string(must(os.ReadFile(shims))) })
	s.restart()
	s.jobc(append([]string{"wait"}, ids...)...).want(0, anything, "(jobc: .*left idle.*\n)*")
	eventually(t, tornDown)
	s.stopClean()
}
