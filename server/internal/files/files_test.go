package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

var (
	then  = time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)
	alice = Target{User: "alice/../x", Name: "up"}
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func open(t *testing.T) (*Store, string) {
	state := t.TempDir()
	return must(Open(state)), state
}

// entry is a tar header whose Linkname, for a regular file, holds the content.
func entry(kind byte, name string, mode int64, content string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Mode: mode, Linkname: content, ModTime: then}
}

func file(name, content string) tar.Header { return entry(tar.TypeReg, name, 0o644, content) }
func link(name, target string) tar.Header  { return entry(tar.TypeSymlink, name, 0o777, target) }

func archive(headers ...tar.Header) *bytes.Buffer {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, header := range headers {
		content := ""
		if header.Typeflag == tar.TypeReg {
			content, header.Linkname, header.Size = header.Linkname, "", int64(len(header.Linkname))
		}
		check(w.WriteHeader(&header))
		must(w.Write([]byte(content)))
	}
	check(w.Close())
	return &b
}

// expectTree takes a line for each entry: its path, mode and content.
func expectTree(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	check(visitTree(dir, func(path string, info fs.FileInfo) error {
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			content = string(must(os.ReadFile(path)))
		}
		if path != dir {
			got = append(got, strings.TrimSpace(fmt.Sprint(path[len(dir)+1:], " ", info.Mode(), " ", content)))
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func expectError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), os.TempDir()+"/Test") {
		t.Errorf("got %v, want %q with %q and no path of the server's", err, want, text)
	}
}

func TestEachAttemptGetsAFreshCopy(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	s, _ := open(t)
	check(s.Uploads.PutTar(alice, archive(
		entry(tar.TypeDir, "./", 0o700, ""), entry(tar.TypeDir, "./d/", 0o1750, ""), entry(tar.TypeReg, "./d/run", 0o6755, "x"),
		file("implied/a", "old"), file("implied/a", "new"), link("out", "/etc"), entry(tar.TypeLink, "same", 0, "./d/run"),
	)))
	check(s.Adopt(alice.User, alice.Name, "job"))
	check(s.Uploads.Discard(alice.User, alice.Name))
	for range 2 {
		dir := must(s.Prepare("job.7", s.InputsDir("job.7")))
		expectTree(t, dir, "d drwxr-x---", "d/run -rwxr-xr-x x", "implied drwxr-xr-x", "implied/a -rw-r--r-- new", "out Lrwxrwxrwx /etc", "same -rwxr-xr-x x")
		for _, name := range []string{"d", "d/run", "out"} {
			if got := must(os.Lstat(filepath.Join(dir, name))).ModTime(); !got.Equal(then) {
				t.Errorf("%s has the time %v", name, got)
			}
		}
		check(os.WriteFile(filepath.Join(dir, "d/run"), []byte("changed"), 0))
		check(os.WriteFile(filepath.Join(dir, "left"), nil, 0o600))
	}
	if got, want := must(Entries(s.InputsDir("job.7"))), []Entry{{"d/run", 1}, {"implied/a", 3}, {"same", 1}}; !slices.Equal(got, want) {
		t.Errorf("the inputs are %v, want %v", got, want)
	}
}

func TestDirectoriesOfJobsAndArrays(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	s, _ := open(t)
	check(os.WriteFile(filepath.Join(must(s.Prepare("array.1", "")), "result"), []byte("r"), 0o600))
	must(s.Offer("array"))
	must(s.Offer("array.2"))
	must(s.Offer("never"))
	expectTree(t, s.files, "array drwxr-xr-x", "array/1 drwxr-xr-x", "array/1/result -rw------- r", "array/2 drwxr-xr-x", "never drwxr-xr-x")
	expectError(t, s.Remove(""), ErrInvalid, "whole job")
	check(errors.Join(s.Remove("array"), s.Remove("never"), s.Remove("missing")))
	expectTree(t, s.files)
	if inputs := must(Entries(s.InputsDir("never"))); inputs != nil {
		t.Errorf("a job without inputs has %v", inputs)
	}
}

func TestInputsOutliveTheirSource(t *testing.T) {
	s, _ := open(t)
	check(s.Uploads.PutTar(alice, archive(file("a", "first"))))
	check(s.Adopt(alice.User, alice.Name, "one"))
	check(s.Uploads.PutFile(alice, File{Name: "a", Executable: true, Size: -1}, strings.NewReader("second")))
	check(s.Adopt(alice.User, alice.Name, "two"))
	check(s.Share("one.3", "retry"))
	check(s.Share("one", "orphan"))
	check(s.Remove("one"))
	expectError(t, s.Share("one", "late"), ErrNoFile, "are gone")
	check(s.Sweep(func(id string) (bool, error) { return id != "orphan", nil }))
	expectTree(t, s.inputs, "retry drwxr-xr-x", "retry/a -rw-r--r-- first", "two drwxr-xr-x", "two/a -rwxr-xr-x second")
}
