package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// pushMegabytes makes an image of a little over 1 MiB for each letter.
func pushMegabytes(r *server, letters string) (refs []Reference) {
	for _, letter := range letters {
		refs = append(refs, r.push("app:"+string(letter), saying(strings.Repeat(string(letter), 1<<20))))
	}
	return refs
}

// expectCached names each layer by its file's first letter, in any order.
func expectCached(t *testing.T, s *Store, want string) {
	t.Helper()
	var got string
	for _, path := range must(filepath.Glob(s.dir.layerPath("*") + "/f")) {
		got += string(must(os.ReadFile(path))[:1])
	}
	if len(got) != len(want) || strings.Trim(got, want) != "" {
		t.Errorf("the cache has %q, want %q", got, want)
	}
	expectTidy(t, s)
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	s, refs := open(t, Config{MaxBytes: 4 << 20}), pushMegabytes(newServer(t), "abcd")
	for _, i := range []int{0, 1, 2, 0, 3} {
		get(t, s, refs[i]).Close()
	}
	expectCached(t, s, "acd")
	get(t, s, refs[1]).Close()
	get(t, s, refs[0]).Close()
	expectCached(t, s, "abd")

	must(0, s.Close())
	expectCached(t, open(t, Config{Dir: s.dir.root, MaxBytes: 2 << 20}), "a")
}

func TestALayerInUseStays(t *testing.T) {
	s, refs := open(t, Config{MaxBytes: 3 << 20}), pushMegabytes(newServer(t), "abc")
	leased, locked, second := get(t, s, refs[0]), get(t, s, refs[1]), get(t, s, refs[0])
	shim := must(os.Open(locked.Layers[0]))
	defer shim.Close()
	must(0, unix.Flock(int(shim.Fd()), unix.LOCK_SH))
	locked.Close()
	second.Close()
	second.Close()
	refused(t, s, refs[2], ErrTooLarge, "in use")
	expectCached(t, s, "ab")

	leased.Close()
	must(0, s.Close())
	s = open(t, Config{Dir: s.dir.root, MaxBytes: 1})
	expectCached(t, s, "b")
	must(0, errors.Join(s.Close(), unix.Flock(int(shim.Fd()), unix.LOCK_UN)))
	expectCached(t, open(t, Config{Dir: s.dir.root, MaxBytes: 1}), "")
}

func TestAnImageThatCannotFitEvictsNothing(t *testing.T) {
	s, r := open(t, Config{MaxBytes: 2 << 20}), newServer(t)
	get(t, s, pushMegabytes(r, "a")[0]).Close()
	refused(t, s, r.push("large", saying(strings.Repeat("x", 2<<20))), ErrTooLarge, "limit of 2MiB")
	expectCached(t, s, "a")
}

func TestImagesLeaveAReserveOfTheDisk(t *testing.T) {
	s, refs := open(t, Config{Dir: mount(t, "tmpfs", "size=4m")}), pushMegabytes(newServer(t), "abc")
	a, _ := get(t, s, refs[0]), get(t, s, refs[1])
	refused(t, s, refs[2], ErrTooLarge, "disk has no room")
	a.Close()
	get(t, s, refs[2])
	expectCached(t, s, "bc")
}

func TestLeasesHoldWhileOthersEvict(t *testing.T) {
	s, r, base := open(t, Config{MaxBytes: 12 * (2*entryCost + 2*block)}), newServer(t), []item{file("base", "0")}
	var refs []Reference
	for i := range 24 {
		refs = append(refs, r.push(fmt.Sprint("app:", i), imageOf(base, []item{file("f", fmt.Sprint(i))})))
	}
	var users sync.WaitGroup
	for user := range 4 {
		users.Go(func() {
			for n := range 40 {
				i := n * (2*user + 1) % len(refs)
				lease, err := s.Get(t.Context(), refs[i], Options{AskedSince: nowIf(n%5 == 0)})
				if err != nil {
					t.Error(err)
					return
				} else if got := listing(lease.Layers[0]) + listing(lease.Layers[1]); got != fmt.Sprint("base=0f=", i) || s.Size() > s.layers.maxBytes {
					t.Errorf("image %d has %s, and the cache %d bytes", i, got, s.Size())
				}
				lease.Close()
			}
		})
	}
	users.Wait()
	expectTidy(t, s)
	for _, l := range s.layers.ready {
		if l.users != 0 {
			t.Errorf("a layer still has %d users", l.users)
		}
	}
}

func TestOpenMendsWhatACrashLeft(t *testing.T) {
	s, refs := open(t, Config{}), pushMegabytes(newServer(t), "abc")
	a, b, _ := get(t, s, refs[0]), get(t, s, refs[1]), get(t, s, refs[2])
	must(0, errors.Join(s.Close(),
		os.MkdirAll(s.dir.path("tmp", "new1", "fs", "half"), 0o700),
		os.RemoveAll(a.Layers[0]),
		os.Truncate(b.Layers[0]+"/../size", 0),
		os.Truncate(s.dir.namePath(refs[2].cacheName()), 5)))
	s = open(t, Config{Dir: s.dir.root})
	expectCached(t, s, "c")
	for _, ref := range refs {
		get(t, s, ref)
	}
	expectCached(t, s, "abc")
}

func TestOpenRefuses(t *testing.T) {
	taken, later := open(t, Config{}).dir.root, t.TempDir()
	if mode := status(taken).Mode & 0o7777; mode != 0o700 {
		t.Errorf("the directory has the mode %o", mode)
	}
	must(0, os.WriteFile(later+"/version", []byte("2\n"), 0o600))
	for want, config := range map[string]Config{
		"needs a directory": {}, "in use": {Dir: taken}, `the format "2"`: {Dir: later},
		"is not HOST": {Dir: t.TempDir(), Insecure: []string{"http://localhost"}},
	} {
		if _, err := Open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestADiskThatFails(t *testing.T) {
	s, ref := open(t, Config{}), newServer(t).push("app", saying("1"))
	must(0, unix.Mount("", s.dir.root, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	if err := refused(t, s, ref, ErrUnavailable, "read-only file system"); strings.Contains(err.Error(), s.dir.root) {
		t.Errorf("it gives the host's path: %v", err)
	}
	must(0, unix.Mount("", s.dir.root, "", unix.MS_REMOUNT, ""))
	expectFiles(t, get(t, s, ref), "f=1")
}

func TestNamesAreBounded(t *testing.T) {
	s := open(t, Config{})
	for i := range maxNames + 1 {
		must(0, s.catalog.save(record{}, fmt.Sprint(i), ""))
	}
	if stored := len(must(os.ReadDir(s.dir.path("names")))); stored != maxNames || s.catalog.names["0"] != nil {
		t.Errorf("%d are stored, and the oldest is %v", stored, s.catalog.names["0"])
	}
}
