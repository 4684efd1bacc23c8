package worker

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSystemFilesShowNothingOfTheHostsData(t *testing.T) {
	hostOnly(t)
	needRoot(t)
	toolchain := must(os.MkdirTemp("/var/lib", "jobd-test"))
	defer os.RemoveAll(toolchain)
	must(0, os.Chmod(toolchain, 0o777))
	must(0, os.WriteFile(toolchain+"/tool", []byte("tool\n"), 0o644))
	must(0, os.WriteFile(toolchain+"/hidden", []byte("hidden\n"), 0o644))
	w := must(New(Config{Dir: t.TempDir(), NoTracing: true, SystemPaths: []string{toolchain}, Hidden: []string{toolchain + "/hidden"}}))
	defer w.Close()

	for _, spec := range []Spec{{}, {PrivateUID: 1_900_000_123}, {Network: Shared}} {
		spec.Program = "sh"
		spec.SystemFiles = true
		spec.Mounts = []Mount{{Source: "/etc/passwd", Target: "/data/any/where", ReadOnly: true}}
		spec.Args = []string{"-c", `whoami; id -gn; echo $HOME; cut -d: -f1 /etc/passwd | xargs; cat $0/* 2>/dev/null; head -c 5 /data/any/where; echo
			ls -A / /usr /usr/local /var /run | grep -v : | sort -u | xargs
			for dir in / /etc /usr/bin /data $0; do touch $dir/new 2>&1 | grep -v Read-only; done
			ls /etc/shadow /etc/ssh /etc/hostname /proc/1/root/etc /../home 2>/dev/null; touch /tmp/a /var/tmp/a a && echo wrote`, toolchain}
		status, output := run(t, w, spec)
		lines := strings.Split(output, "\n")
		if expect(t, status, "stopped exited 0"); len(lines) != 9 || strings.Join(lines[:6], "|") != "nobody|nobody|/run/job|root nobody|tool|root:" || lines[7] != "wrote" {
			t.Fatalf("got %q", output)
		}
		for name := range strings.FieldsSeq(lines[6]) {
			if !slices.Contains(strings.Fields("bin data dev etc include job lib lib32 lib64 libexec libx32 local proc run sbin share sys tmp usr var"), name) {
				t.Errorf("it sees %q", name)
			}
		}
	}

	status, _ := run(t, w, Spec{Program: "cat", Args: []string{"/etc/shadow"}, SystemFiles: true})
	if status.Obstacles.NotShown != "/etc/shadow" {
		t.Errorf("%+v", status)
	}
	for _, path := range []string{"opt", "/", "/proc/sys", "/tmp/x"} {
		if _, err := New(Config{Dir: t.TempDir(), SystemPaths: []string{path}}); err == nil {
			t.Errorf("%s was taken", path)
		}
	}
}
