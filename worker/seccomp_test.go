package worker

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// attempts are calls that the kernel would let an account make, or refuse for another reason.
var attempts = []struct {
	name   string
	number uintptr
	args   [3]uintptr
	want   unix.Errno
}{
	{"a user namespace", unix.SYS_UNSHARE, [3]uintptr{unix.CLONE_NEWUSER}, unix.EPERM},
	{"a user namespace by clone", unix.SYS_CLONE, [3]uintptr{unix.CLONE_NEWUSER | unix.CLONE_FS}, unix.EPERM},
	{"a harmless unshare", unix.SYS_UNSHARE, [3]uintptr{0}, 0},
	{"clone3", unix.SYS_CLONE3, [3]uintptr{}, unix.ENOSYS},
	{"keyctl", unix.SYS_KEYCTL, [3]uintptr{unix.KEYCTL_GET_KEYRING_ID}, unix.EPERM},
	{"bpf", unix.SYS_BPF, [3]uintptr{1 << 20}, unix.EPERM},
	{"io_uring", unix.SYS_IO_URING_ENTER, [3]uintptr{999}, unix.EPERM},
	{"perf", unix.SYS_PERF_EVENT_OPEN, [3]uintptr{}, unix.EPERM},
	{"userfaultfd", unix.SYS_USERFAULTFD, [3]uintptr{1}, unix.EPERM},
	{"setns", unix.SYS_SETNS, [3]uintptr{999}, unix.EPERM},
	{"a packet socket", unix.SYS_SOCKET, [3]uintptr{unix.AF_PACKET, unix.SOCK_RAW}, unix.EAFNOSUPPORT},
	{"a TCP socket", unix.SYS_SOCKET, [3]uintptr{unix.AF_INET, unix.SOCK_STREAM}, 0},
	{"tracing the shim", unix.SYS_PTRACE, [3]uintptr{unix.PTRACE_SEIZE, 1}, unix.EPERM},
}

// The test binary, run as a job, makes the attempts.
func init() {
	if os.Getenv("MAKE_ATTEMPTS") == "" {
		return
	}
	runtime.LockOSThread()
	for _, a := range attempts {
		if _, _, errno := unix.RawSyscall6(a.number, a.args[0], a.args[1], a.args[2], 0, 0, 0); errno != a.want {
			fmt.Printf("%s: got %v, want %v\n", a.name, errno, a.want)
		}
	}
	fmt.Print("done")
	os.Exit(0)
}

func TestSeccomp(t *testing.T) {
	w, self := newWorker(t), visibleDir(t)+"/self"
	must(0, os.WriteFile(self, must(os.ReadFile("/proc/self/exe")), 0o755))
	if _, output := run(t, w, Spec{Program: self, Env: map[string]string{"MAKE_ATTEMPTS": "1"}}); output != "done" {
		t.Error(output)
	}
}

// A job may not ask about keyrings, so they are counted from outside.
func TestAJobHasAKeyringOfItsOwn(t *testing.T) {
	w := newWorker(t)
	keyrings := func() map[string]bool {
		found := map[string]bool{}
		for _, match := range sessionKeyring.FindAllStringSubmatch(string(must(os.ReadFile("/proc/keys"))), -1) {
			found[match[1]] = true
		}
		return found
	}
	before := keyrings()
	startReady(t, w, sh("echo ready; sleep 600"))
	for id := range keyrings() {
		if !before[id] {
			return
		}
	}
	t.Error("no session keyring was made")
}

var sessionKeyring = regexp.MustCompile(`(?m)^(\w+) .* keyring +_ses:`)

func TestRealProgramsWorkUnderTheFilter(t *testing.T) {
	if testing.Short() {
		t.Skip("the VM has none of these")
	}
	try(t, newWorker(t), 0, map[string]string{
		`echo 'int puts(const char*); int main(){puts("c");}' | gcc -fsanitize=address -xc - && ./a.out`: "c\n",
		`/usr/bin/python3 -c '
import asyncio, multiprocessing, pty, subprocess
pty.openpty(); subprocess.run("true"); asyncio.run(asyncio.start_server(print, "127.0.0.1", 0))
print(multiprocessing.Pool(2).map(abs, [-1]))'`: `\[1\]\n`,
		`node -e 'require("child_process").execSync("true"); require("os").networkInterfaces(); require("fs").promises.readFile("/etc/passwd").then(() =>
new (require("worker_threads").Worker)("console.log(\"node\")", {eval: true}))'`: "node\n",
	})
}
