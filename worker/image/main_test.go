package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/e2e/testenv"
)

const inNamespace = "JOBD_TEST_IN_NAMESPACE"

// TestMain gives the tests a home, mounts and a network of their own, so they find nobody's
// credentials and reach no registry but theirs.
func TestMain(m *testing.M) {
	var err error
	if os.Getenv(inNamespace) == "" {
		err = rerun()
	} else if err = raiseLoopback(); err == nil {
		goleak.VerifyTestMain(m)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func rerun() error {
	home := must(os.MkdirTemp("", "image"))
	defer os.RemoveAll(home)
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Env = append(os.Environ(), inNamespace+"=1", "REGISTRY_AUTH_FILE=")
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "TMPDIR"} {
		tests.Env = append(tests.Env, name+"="+home)
	}
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	if testenv.MayUseRoot() {
		tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	}
	return tests.Run()
}

func raiseLoopback() error {
	if !testenv.MayUseRoot() {
		return nil
	}
	socket, request := must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), must(unix.NewIfreq("lo"))
	defer unix.Close(socket)
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mount is undone when the test ends.
func mount(t *testing.T, kind, options string) string {
	t.Helper()
	testenv.NeedRoot(t)
	dir := t.TempDir()
	if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// open makes a store, by default on a tmpfs, where a sync does not wait for what other tests have written.
func open(t *testing.T, config Config) *Store {
	t.Helper()
	if config.Dir == "" {
		config.Dir = mount(t, "tmpfs", "size=256m")
	}
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	s := must(Open(config))
	t.Cleanup(func() { must(0, s.Close()) })
	return s
}

func get(t *testing.T, s *Store, ref Reference) *Lease {
	t.Helper()
	lease, err := s.Get(t.Context(), ref, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

// refused also checks that the failure leaves nothing half made.
func refused(t *testing.T, s *Store, ref Reference, kind error, text string) error {
	t.Helper()
	_, err := s.Get(t.Context(), ref, Options{})
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q with %q", err, kind, text)
	}
	expectTidy(t, s)
	return err
}

func expectTidy(t *testing.T, s *Store) {
	t.Helper()
	if left := must(os.ReadDir(s.dir.path("tmp"))); len(left) > 0 {
		t.Errorf("left in tmp: %v", left)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var size int64
	for _, l := range s.layers.ready {
		size += l.size
	}
	if stored := len(must(os.ReadDir(s.dir.path("layers")))); size != s.layers.size || stored != len(s.layers.ready) {
		t.Errorf("it counts %d bytes for %d layers of %d, and has %d on the disk", s.layers.size, len(s.layers.ready), size, stored)
	}
}

// item is an entry of a layer.
type item struct {
	tar.Header
	text string
}

func file(name, text string) item {
	return item{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(text))}, text}
}

func special(kind byte, name, target string) item {
	return item{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target, Mode: 0o755}}
}

func dir(name string) item              { return special(tar.TypeDir, name, "") }
func symlink(name, target string) item  { return special(tar.TypeSymlink, name, target) }
func hardlink(name, target string) item { return special(tar.TypeLink, name, target) }

func (i item) owned(uid int, mode int64) item {
	i.Uid, i.Gid, i.Mode = uid, uid, mode
	return i
}

func tarOf(items ...item) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, i := range items {
		must(0, archive.WriteHeader(&i.Header))
		must(io.WriteString(archive, i.text))
	}
	must(0, archive.Close())
	return data.Bytes()
}

func layerOf(data []byte, options ...tarball.LayerOption) v1.Layer {
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, options...))
}

func imageWith(config v1.Config, layers ...v1.Layer) v1.Image {
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config}))
	return must(mutate.AppendLayers(base, layers...))
}

func imageOf(layers ...[]item) v1.Image {
	var made []v1.Layer
	for _, items := range layers {
		made = append(made, layerOf(tarOf(items...)))
	}
	return imageWith(v1.Config{}, made...)
}

// saying is an image with one file, "f".
func saying(text string) v1.Image { return imageOf([]item{file("f", text)}) }

// overlay mounts an image as a job gets it.
func overlay(t *testing.T, lease *Lease) string {
	t.Helper()
	lowers, scratch := slices.Clone(lease.Layers), mount(t, "tmpfs", "")
	slices.Reverse(lowers)
	must(0, errors.Join(os.Mkdir(scratch+"/upper", 0o755), os.Mkdir(scratch+"/work", 0o755)))
	return mount(t, "overlay", fmt.Sprintf("upperdir=%s/upper,workdir=%[1]s/work,lowerdir=%s", scratch, strings.Join(lowers, ":")))
}

// listing has a word for each entry: DIR/, FILE=TEXT, LINK>TARGET, FIFO| or OTHER?.
func listing(root string) string {
	var words []string
	must(0, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name, inside := strings.CutPrefix(path, root+"/")
		if err != nil || !inside {
			return err
		}
		switch entry.Type() {
		case 0:
			name += "=" + string(must(os.ReadFile(path)))
		case fs.ModeDir:
			name += "/"
		case fs.ModeSymlink:
			name += ">" + must(os.Readlink(path))
		case fs.ModeNamedPipe:
			name += "|"
		default:
			name += "?"
		}
		words = append(words, name)
		return nil
	}))
	return strings.Join(words, " ")
}

func expectFiles(t *testing.T, lease *Lease, want string) {
	t.Helper()
	if got := listing(overlay(t, lease)); got != want {
		t.Errorf("got  %.300s\nwant %.300s", got, want)
	}
}
