package files

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// jobWith makes a job's directory from pairs of a name and a content, which may be "->TARGET" or "|".
func jobWith(s *Store, id string, pairs ...string) string {
	dir := must(s.Prepare(id, ""))
	for pair := range slices.Chunk(pairs, 2) {
		path := filepath.Join(dir, pair[0])
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(pair[1], "->"); ok {
			check(os.Symlink(target, path))
		} else if pair[1] == "|" {
			check(syscall.Mkfifo(path, 0o666))
		} else {
			check(os.WriteFile(path, []byte(pair[1]), 0o644))
		}
	}
	return dir
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// fetch returns the size and the entries of an archive. meddle runs at each write of it.
func fetch(t *testing.T, s *Store, id string, array bool, name string, meddle func()) (string, error) {
	in := In
	if array {
		in = InMembers
	}
	source, err := in(s.Dir(id), name)
	if err != nil {
		return "", err
	}
	var data bytes.Buffer
	var text string
	err = s.WriteTar(t.Context(), "alice", source, func(size int64) io.Writer {
		text = fmt.Sprint(size)
		return io.MultiWriter(&data, writerFunc(func([]byte) { meddle() }))
	})
	for archive := tar.NewReader(&data); err == nil; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		text += fmt.Sprintf(" %s=%s%s", header.Name, header.Linkname, must(io.ReadAll(archive)))
	}
	return text, err
}

func TestWhatAPathGives(t *testing.T) {
	s, _ := open(t)
	jobWith(s, "job", "d/e/f", "12", "d/pipe", "|", "d/out", "->/etc", "in", "->d/e", "up", "->../array/2/r", "loop", "->loop")
	jobWith(s, "array.10", "r", "ten", "other", "->../2/r")
	jobWith(s, "array.2", "r", "two")
	jobWith(s, "array.3")
	for _, c := range []struct {
		id, path, want string
		err            error
	}{
		{"job", "", "2 d/= d/e/= d/e/f=12 d/out=/etc in=d/e loop=loop up=../array/2/r", nil},
		{"job", "d/e/", "2 e/= e/f=12", nil},
		{"job", "in", "2 in/= in/f=12", nil},
		{"job", "in/f", "2 f=12", nil},
		{"job", "d/out/passwd", "leads out", ErrInvalid},
		{"job", "up", "leads out", ErrInvalid},
		{"job", "../array", "has ..", ErrInvalid},
		{"job", "loop", "too many levels", ErrInvalid},
		{"job", "d/pipe", "FIFO", ErrInvalid},
		{"job", "d/pipe/x", "d/pipe/x", ErrNoFile},
		{"none", "x", `"x"`, ErrNoFile},
		{"array", "r", "6 2/r=two 10/r=ten", nil},
		{"array", ".", "6 2/= 2/r=two 3/= 10/= 10/other=../2/r 10/r=ten", nil},
		{"array.2", "r", "3 r=two", nil},
		{"array", "other", `"10/other" goes through a link`, ErrInvalid},
		{"array", "x", "no member", ErrNoFile},
	} {
		got, err := fetch(t, s, c.id, c.id == "array", c.path, func() {})
		if c.err != nil {
			expectError(t, err, c.err, c.want)
		} else if got != c.want || err != nil {
			t.Errorf("%s:%s gives %q (%v), want %q", c.id, c.path, got, err, c.want)
		}
	}
	for name, want := range map[string]error{"d": ErrDirectory, "d/pipe": ErrInvalid, "up": ErrInvalid, "x": ErrNoFile} {
		_, _, err := must(In(s.Dir("job"), name)).Open()
		expectError(t, err, want, "")
	}
}

func TestAJobThatChangesItsFilesWhileTheyAreSent(t *testing.T) {
	s, _ := open(t)
	for _, c := range []struct {
		change func(path string) error
		want   string
		err    error
	}{
		{func(path string) error { return os.WriteFile(path+"/f", []byte("123456"), 0) }, "4 f=1234", nil},
		{func(path string) error { return os.Truncate(path+"/f", 1) }, "shrank", ErrInvalid},
	} {
		dir := jobWith(s, "job", "f", "1234")
		got, err := fetch(t, s, "job", false, "", func() { check(c.change(dir)) })
		if c.err != nil {
			expectError(t, err, c.err, c.want)
		} else if got != c.want || err != nil {
			t.Errorf("got %q (%v), want %q", got, err, c.want)
		}
	}

	// A directory's entry is written after it was seen, and before it is opened.
	dir := jobWith(s, "job", "d/f", "1") + "/d"
	got, err := fetch(t, s, "job", false, "", func() { check(errors.Join(os.RemoveAll(dir), syscall.Mkfifo(dir, 0o666))) })
	if got != "1 d/=" || err != nil {
		t.Errorf("with a FIFO for a directory: %q, %v", got, err)
	}
	root := must(os.OpenRoot(s.Dir("job")))
	defer root.Close()
	_, _, err = openFile(root, "d")
	expectError(t, err, errSpecial, "")

	jobWith(s, "job", "d/f", "1")
	_, err = fetch(t, s, "job", false, "", func() { check(errors.Join(os.RemoveAll(dir), os.Symlink("/etc", dir))) })
	expectError(t, err, ErrInvalid, "leads out")
}

func TestWalksAreBounded(t *testing.T) {
	s, _ := open(t)
	var pairs []string
	for i := range 2*batch + 1 {
		pairs = append(pairs, fmt.Sprint("wide/", i), "x")
	}
	root := must(os.OpenRoot(jobWith(s, "job", pairs...)))
	defer root.Close()
	defer s.Remove("job")
	top := strings.Repeat("t", maxName)
	deepest := top + strings.Repeat("/"+top, maxTreePath/(maxName+1)-1)
	check(root.MkdirAll(deepest, 0o755))
	check(root.WriteFile(deepest+"/f", []byte("deep"), 0o644))
	_, err := fetch(t, s, "job", false, "", func() {})
	expectError(t, err, ErrLimit, "further down")
	if got := must(fetch(t, s, "job", false, top+"/"+top, func() {})); !strings.HasSuffix(got, "/f=deep") {
		t.Errorf("one level down: %q", got)
	}
	if got := strings.Count(must(fetch(t, s, "job", false, "wide", func() {})), "=x"); got != 2*batch+1 {
		t.Errorf("%d files of the wide directory came", got)
	}

	for range maxWalks {
		must(s.TakeTurn(t.Context(), "bob"))
	}
	ctx, cancel := context.WithCancel(t.Context())
	result, source := make(chan error), must(In(s.Dir("job"), "wide"))
	go func() { result <- s.WriteTar(ctx, "bob", source, func(int64) io.Writer { return nil }) }()
	must(fetch(t, s, "job", false, "wide", func() {})) // another user does not wait
	cancel()
	expectError(t, <-result, context.Canceled, "")
}
