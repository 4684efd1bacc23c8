package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

func TestARefusedPutChangesNothing(t *testing.T) {
	s, _ := open(t)
	outside := t.TempDir()
	check(s.Uploads.PutTar(alice, archive(file("d/a", "1"), link("out", outside))))
	whole := archive(file("new", "2"), file("second", "3")).Bytes()
	for _, c := range []struct {
		body io.Reader
		want error
		text string
	}{
		{archive(file("new", ""), file("../x", "")), ErrInvalid, `"../x"`},
		{archive(file("d/../x", "")), ErrInvalid, `"d/../x"`},
		{archive(file("/abs", "")), ErrInvalid, `"/abs" is absolute`},
		{archive(file(".", "")), ErrInvalid, "both a directory"},
		{archive(entry(tar.TypeChar, "null", 0o666, "")), ErrInvalid, `"null" is a device`},
		{archive(entry(tar.TypeFifo, "pipe", 0o666, "")), ErrInvalid, `"pipe"`},
		{archive(link("l", outside), file("l/x", "")), ErrInvalid, "never followed"},
		{archive(file("in/a", ""), link("l", "in"), file("l/x", "")), ErrInvalid, "never followed"},
		{archive(link("l", outside), entry(tar.TypeDir, "l", 0o777, "")), ErrInvalid, "never followed"},
		{archive(file("new", ""), file("out/x", "")), ErrInvalid, "never followed"},
		{archive(file("a", ""), file("d", "")), ErrInvalid, `"d" would be both`},
		{archive(entry(tar.TypeLink, "h", 0, "/etc/passwd")), ErrInvalid, "no earlier file"},
		{archive(link("l", "/etc"), entry(tar.TypeLink, "h", 0, "l/passwd")), ErrInvalid, "never followed"},
		{archive(file(strings.Repeat("d/", maxPath/2)+"x", "")), ErrLimit, "1024 bytes"},
		{archive(file(strings.Repeat("n", 256), "")), ErrLimit, "255 bytes"},
		{bytes.NewReader(whole[:1024]), ErrInvalid, "ended early"},
		{bytes.NewReader(whole[:1536]), ErrInvalid, "ended early"},
		{bytes.NewReader(nil), ErrInvalid, "ended early"},
		{strings.NewReader(strings.Repeat("text", 500)), ErrInvalid, "not a tar archive"},
	} {
		expectError(t, s.Uploads.PutTar(alice, c.body), c.want, c.text)
	}
	expectError(t, s.Uploads.PutFile(alice, File{Name: "d/a", Size: 5}, strings.NewReader("cut")), ErrInvalid, "ended early")
	expectError(t, s.Uploads.PutFile(alice, File{Name: "d/a", Size: -1}, iotest.ErrReader(os.ErrDeadlineExceeded)), ErrInvalid, "stalled")
	expectError(t, s.Uploads.PutFile(Target{Name: "../up"}, File{Name: "a", Size: 0}, nil), ErrInvalid, "cannot name an upload")
	check(s.Adopt(alice.User, alice.Name, "job"))
	expectTree(t, s.InputsDir("job"), "d drwxr-xr-x", "d/a -rw-r--r-- 1", "out Lrwxrwxrwx "+outside)
	expectTree(t, outside)
	expectTree(t, s.Uploads.partial())
	if u := s.Uploads.find(alice.User, alice.Name); u.owner.bytes != 1 || u.stored != (usage{1, 3}) || u.arriving != (usage{}) {
		t.Errorf("the counts are %d, %v and %v", u.owner.bytes, u.stored, u.arriving)
	}
}

// slowPut returns once the first byte of a file has been read. finish sends no more, and returns the result.
func slowPut(s *Store, to Target, size int64) (finish func() error) {
	r, w := io.Pipe()
	result := make(chan error)
	go func() { result <- s.Uploads.PutFile(to, File{Name: "slow", Size: size}, r) }()
	must(w.Write([]byte("x")))
	return func() error {
		w.Close()
		return <-result
	}
}

func TestAnUploadThatIsBeingWritten(t *testing.T) {
	s, _ := open(t)
	finish := slowPut(s, alice, 2)
	expectError(t, s.Adopt(alice.User, alice.Name, "job"), ErrInvalid, "still being written")
	check(s.Uploads.Expire())
	expectError(t, finish(), ErrInvalid, "ended early")
	expectError(t, s.Adopt(alice.User, alice.Name, "job"), ErrNoUpload, "upload the files again")

	finish = slowPut(s, alice, 1)
	check(s.Uploads.Discard(alice.User, alice.Name))
	expectError(t, finish(), ErrNoUpload, "was deleted")
	expectTree(t, s.Uploads.partial())
}

func TestLimitsOfUploads(t *testing.T) {
	s, _ := open(t)
	to := func(name string) Target { return Target{User: "bob", Name: name, Limit: 10} }
	send := func(to Target, size int) error {
		return s.Uploads.PutFile(to, File{Name: "f", Size: -1}, bytes.NewReader(make([]byte, size)))
	}
	finish := slowPut(s, to("a"), 8)
	expectError(t, send(to("b"), 3), ErrLimit, "--max-upload")
	check(send(Target{User: "carol", Name: "b", Limit: 10}, 10))
	expectError(t, finish(), ErrInvalid, "ended early")
	for range 3 { // what is replaced stops counting
		check(send(to("b"), 5))
	}
	expectError(t, s.Uploads.PutTar(to("c"), archive(file("a", "123"), entry(tar.TypeLink, "b", 0, "a"))), ErrLimit, "--max-upload")
	check(s.Uploads.Discard("bob", "b"))
	check(send(to("c"), 10))

	s.Uploads.maxEntries = 3
	expectError(t, s.Uploads.PutTar(to("c"), archive(file("x/y/z", ""))), ErrLimit, "can hold 3 files")
	for i := range MaxUploads - 1 {
		s.Uploads.add(UserKey("bob"), fmt.Sprint(i))
	}
	expectError(t, send(to("more"), 0), ErrLimit, "256 uploads")
}

func TestTheCountsSurviveCallsAtOnce(t *testing.T) {
	s, _ := open(t)
	const limit = 40
	var group sync.WaitGroup
	for worker := range 8 {
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for step := range 40 {
				to, text := Target{User: "bob", Name: fmt.Sprint(random.IntN(2)), Limit: limit}, strings.Repeat("x", random.IntN(10))
				var err error
				switch random.IntN(8) {
				case 0:
					err = s.Uploads.Discard(to.User, to.Name)
				case 1:
					err = s.Adopt(to.User, to.Name, fmt.Sprint(worker, "-", step))
				default:
					err = s.Uploads.PutTar(to, archive(file(fmt.Sprint("d/", random.IntN(9)), text)))
				}
				if err != nil && !errors.Is(err, ErrLimit) && !errors.Is(err, ErrNoUpload) && !errors.Is(err, ErrInvalid) {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	user, onDisk := s.Uploads.stagingOf(UserKey("bob")), must(measure(s.Uploads.dir)).bytes
	if user.bytes != onDisk || onDisk > limit || user.puts != 0 {
		t.Errorf("%d bytes and %d PUTs are counted, with %d bytes on disk", user.bytes, user.puts, onDisk)
	}
}

func TestTheDisksReserve(t *testing.T) {
	s, _ := open(t)
	expectError(t, s.Uploads.PutFile(alice, File{Name: "huge", Size: 1 << 60}, nil), ErrLimit, "disk is nearly full")
	looks := 0
	s.Uploads.room = func(int64) error { // the disk fills while a file arrives
		if looks++; looks > 2 {
			return ErrDiskFull
		}
		return nil
	}
	expectError(t, s.Uploads.PutFile(alice, File{Name: "f", Size: -1}, iotest.HalfReader(bytes.NewReader(make([]byte, 1<<20)))), ErrLimit, "disk is nearly full")
	expectTree(t, s.Uploads.partial())
}

func TestArchivesFromTar(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("n", 200)
	check(os.WriteFile(filepath.Join(dir, long), nil, 0o644))
	check(os.Truncate(filepath.Join(dir, long), 1<<20))
	for _, format := range []string{"gnu", "pax"} {
		s, _ := open(t)
		data := must(exec.Command("tar", "c", "--sparse", "--format", format, "-C", dir, ".").Output())
		expectError(t, s.Uploads.PutTar(Target{Name: "up", Limit: 1<<20 - 1}, bytes.NewReader(data)), ErrLimit, "--max-upload")
		check(s.Uploads.PutTar(alice, bytes.NewReader(data)))
		check(s.Adopt(alice.User, alice.Name, "job"))
		if got := must(Entries(s.InputsDir("job"))); len(got) != 1 || got[0] != (Entry{long, 1 << 20}) {
			t.Errorf("%s: got %v", format, got)
		}
	}
}

func TestUploadsOutlastARestartButNotAnHour(t *testing.T) {
	s, state := open(t)
	old := Target{User: alice.User, Name: "old", Limit: 4}
	check(s.Uploads.PutTar(alice, archive(file("a", "12"))))
	check(s.Uploads.PutTar(old, archive(file("a", "34"))))
	check(setTime(s.Uploads.find(old.User, old.Name).dir, time.Now().Add(-UploadLife-time.Second)))
	check(os.WriteFile(filepath.Join(s.Uploads.partial(), "half"), nil, 0o600))

	s = must(Open(state))
	expectTree(t, s.Uploads.partial())
	expectError(t, s.Uploads.PutTar(old, archive(file("b", "5"))), ErrLimit, "--max-upload")
	check(s.Uploads.Expire())
	expectError(t, s.Adopt(old.User, old.Name, "job"), ErrNoUpload, `"old"`)
	expectError(t, s.Adopt("bob", alice.Name, "job"), ErrNoUpload, `"up"`)
	check(s.Adopt(alice.User, alice.Name, "job"))
	check(s.Uploads.PutTar(old, archive(file("b", "56"))))
}
