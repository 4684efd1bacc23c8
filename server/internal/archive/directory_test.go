package archive

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writing(text string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}

func keysIn(t *testing.T, a *Archive, prefix string) (keys []string) {
	for object, err := range a.List(t.Context(), prefix) {
		keys = append(keys, must(object, err).Key)
	}
	return keys
}

func TestADirectoryStoresListsAndDeletes(t *testing.T) {
	ctx := t.Context()
	a := must(Open(ctx, "file://"+t.TempDir()))
	for _, key := range []string{"a/2", "a/1", "b/1"} {
		must(0, a.Put(ctx, key, writing("text of "+key)))
	}
	var text []byte
	must(0, a.Get(ctx, "a/1", func(r io.Reader) error {
		text = must(io.ReadAll(r))
		return nil
	}))
	if keys := keysIn(t, a, "a/"); string(text) != "text of a/1" || !slices.Equal(keys, []string{"a/1", "a/2"}) {
		t.Errorf("read %q, and listed %q", text, keys)
	}

	must(0, errors.Join(a.DeleteAll(ctx, "a/"), a.Delete(ctx, "a/1")))
	if err := a.Get(ctx, "a/1", nil); !errors.Is(err, ErrMissing) || keysIn(t, a, "a/") != nil || !must(a.Has(ctx, "b/1")) {
		t.Errorf("after the deletion, got %v", err)
	}
}

func TestAFailedPutStoresNothing(t *testing.T) {
	a := must(Open(t.Context(), t.TempDir()))
	err := a.Put(t.Context(), "a/1", func(w io.Writer) error { return cmp.Or(writing("a part")(w), io.EOF) })
	if left := keysIn(t, a, "a/"); !errors.Is(err, io.EOF) || left != nil {
		t.Errorf("got %v, and %q is left", err, left)
	}
}

func TestTheStoragesErrorIsKeptFromTheCaller(t *testing.T) {
	a := must(Open(t.Context(), t.TempDir()))
	var cause error
	a.Failed = func(err error) { cause = err }
	must(0, a.Put(t.Context(), "file", writing("")))
	if err := a.Put(t.Context(), "file/beneath", writing("text")); err.Error() != ErrUnavailable.Error() || !errors.Is(cause, syscall.ENOTDIR) {
		t.Errorf("got %v, caused by %v", err, cause)
	}
}

func TestAnArchiveBelongsToOneCluster(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	first, other := must(Open(ctx, dir)), must(Open(ctx, dir))
	if err := other.Claim(ctx, "b", false); !strings.Contains(fmt.Sprint(err), "it lacks v1/cluster") {
		t.Errorf("an unmarked archive gave %v", err)
	}
	must(0, first.Claim(ctx, "a", true))
	if err := other.Put(ctx, "key", writing("")); !errors.Is(err, ErrUnavailable) || must(first.Has(ctx, "key")) {
		t.Errorf("a write to another cluster's archive gave %v", err)
	}
}

func TestABadLocationIsNamed(t *testing.T) {
	for location, want := range map[string]string{
		"relative/dir":                           "give an absolute path",
		"s3://b?ssetype=AES256":                  `unknown parameter "ssetype"`,
		"s3://b?use_path_style=yes":              "must be true or false",
		"s3://b?request_checksum_calculation=no": "must be when_supported or when_required",
	} {
		if _, err := Open(t.Context(), location); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", location, err, want)
		}
	}
}
