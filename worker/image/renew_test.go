package image

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// outdate reopens a store with its records as the first release wrote them.
func outdate(t *testing.T, s *Store) *Store {
	t.Helper()
	must(0, s.Close())
	for _, path := range must(filepath.Glob(s.dir.path("names", "*"))) {
		var fields map[string]any
		must(0, json.Unmarshal(must(os.ReadFile(path)), &fields))
		delete(fields, "Version")
		delete(fields, "User")
		must(0, os.WriteFile(path, must(json.Marshal(fields)), 0o600))
	}
	return open(t, Config{Dir: s.dir.root})
}

func TestAnOutdatedImageIsFetchedAgain(t *testing.T) {
	s := open(t, Config{})
	r := newServer(t)
	ref := r.push("app", imageWith(v1.Config{User: "app"}, layerOf(tarOf(file("f", "old")))))
	digest := get(t, s, ref).Digest
	r.push("app", saying("new"))
	expect := func(when string, ref Reference, user string) {
		t.Helper()
		lease := get(t, s, ref)
		if lease.User != user || lease.Digest != digest {
			t.Errorf("%s: got the user %q in %s", when, lease.User, lease.Digest)
		}
	}

	s = outdate(t, s)
	expect("for a checkpoint", ref.Pin(digest), outdatedUser)
	expect("by its tag", ref, "app")
	r.Close()
	must(0, s.Close())
	s = open(t, Config{Dir: s.dir.root})
	expect("after a restart", ref, "app")
	s = outdate(t, s)
	expect("without its registry", ref, outdatedUser)
}
