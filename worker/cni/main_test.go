package cni

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker"

	"github.com/jobd/jobd/e2e/testenv"
)

// role is the variable that tells a copy of the test binary what it is.
const role = "CNI_TEST_ROLE"

// No other goroutine may have the main thread, since one that changes namespace cannot end that.
func init() { runtime.LockOSThread() }

// TestMain runs the tests in network and mount namespaces of their own, which stand for the host.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv(role) == "victim":
		b := must(New(Config{Dir: os.Args[1], PluginDirs: os.Args[2:]}))
		must(b.Attach(context.Background(), first, "/proc/self/fd/3"))
	case os.Getenv(role) == "host":
		for _, dir := range []string{"/run", "/var/lib"} {
			must(0, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
		}
		goleak.VerifyTestMain(m)
	case !testenv.MayUseRoot():
		os.Exit(m.Run())
	default:
		tests := exec.Command("/proc/self/exe", os.Args[1:]...)
		tests.Env = append(os.Environ(), role+"=host", "PATH="+os.Getenv("PATH")+":/usr/sbin")
		tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
		tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
		if err := tests.Run(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var first, second = worker.ID{Job: "first", Attempt: 1}, worker.ID{Job: "array.2", Attempt: 3}

// host is a bridge under test. When the test ends, nothing of any attachment may be left.
type host struct {
	worker.Bridge
	config Config
}

func newHost(t *testing.T, config Config) host {
	t.Helper()
	config.Dir = t.TempDir()
	h := host{must(New(config)), config}
	testenv.NeedRoot(t)
	missing := h.Check()
	testenv.Need(t, missing == nil, fmt.Sprint("a bridge: ", missing))
	t.Cleanup(func() {
		if left := h.traces(); left != nil {
			t.Errorf("these are left: %q", left)
		}
	})
	return h
}

var natRule = regexp.MustCompile(`(?m)^.*CNI-.*$`)

// traces lists all that the host has for attachments.
func (h host) traces() (all []string) {
	for _, link := range must(listWhole(netlink.LinkList)) {
		if link.Type() == "veth" && link.Attrs().Name != "uplink" {
			all = append(all, link.Attrs().Name)
		}
	}
	for _, program := range []string{"iptables-save", "ip6tables-save"} {
		all = append(all, natRule.FindAllString(must(run(context.Background(), "", program)), -1)...)
	}
	for _, dir := range []string{h.config.Dir, "/var/lib/cni"} {
		filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !slices.Contains([]string{"lock", "last_reserved_ip.0", "last_reserved_ip.1"}, entry.Name()) {
				all = append(all, path)
			}
			return nil
		})
	}
	return all
}

// namespace is a network namespace, which lasts until it is closed.
type namespace struct{ *os.File }

func newNamespace(t *testing.T) (n namespace) {
	onSpareThread(func() {
		must(0, unix.Unshare(unix.CLONE_NEWNET))
		n.File = must(os.Open("/proc/thread-self/ns/net"))
	})
	t.Cleanup(func() { n.Close() })
	return n
}

func (n namespace) path() string { return pathOf(n.File) }

func (n namespace) do(work func()) {
	onSpareThread(func() {
		must(0, unix.Setns(int(n.Fd()), unix.CLONE_NEWNET))
		work()
	})
}

func onSpareThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends
		work()
	}()
	<-done
}

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, []byte(text), 0o755))
	return path
}
