package image

import (
	"errors"
	"strings"
	"testing"
)

var someDigest = "sha256:" + strings.Repeat("a", 64)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"python":                       "docker.io/library/python:latest",
		"index.docker.io/python:3.13":  "docker.io/library/python:3.13",
		"team/app":                     "docker.io/team/app:latest",
		"GHCR.io/team/app:V1":          "ghcr.io/team/app:V1",
		"localhost:5000/app":           "localhost:5000/app:latest",
		"[::1]:5000/app:1":             "[::1]:5000/app:1",
		"python:3@" + someDigest:       "docker.io/library/python@" + someDigest,
		"oci:/srv//images/../app/:1":   "oci:/srv/app:1",
		"docker-archive:/a.tar:app:v1": "docker-archive:/a.tar:app:v1",
	} {
		if got, err := Parse(text); err != nil || got.String() != want || must(Parse(want)) != got || got.Local() != strings.Contains(want, ":/") {
			t.Errorf("%s: got %s and %v, want %s", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", "Python", "python:", "python:.1", "python@", "python@sha256:abc", "a b", "app\n", "app\xff", "https://ghcr.io/app", "me@ghcr.io/app",
		"ghcr.io/team/../secret", "ghcr.io//app", "ghcr.io/app?x", "ghcr.io/", "oci:relative", "oci:/dir:", "oci:/\x1b", "oci:/" + strings.Repeat("a", maxReference),
	} {
		if got, err := Parse(text); !errors.Is(err, ErrInvalid) {
			t.Errorf("%.50q: got %s and %v", text, got, err)
		}
	}
}

func TestPatterns(t *testing.T) {
	for pattern, c := range map[string]struct{ covered, others string }{
		"python":               {"python python:3 docker.io/library/python@" + someDigest, "python3 python/app ghcr.io/library/python"},
		"python:3":             {"index.docker.io/library/python:3", "python python:3.13 python:3@" + someDigest},
		"python@" + someDigest: {"python:3@" + someDigest, "python other@" + someDigest},
		"ghcr.io/team/*":       {"ghcr.io/team/app ghcr.io/team/a/b:1", "ghcr.io/team ghcr.io/team2/app ghcr.io.example/team/app ghcr.io:1/team/app"},
		"docker.io/*":          {"python team/app", "ghcr.io/app oci:/docker.io/app"},
		"team/*":               {"team/app", "team ghcr.io/team/app"},
		"oci:/srv/app":         {"oci:/srv/app/", "oci:/srv/app:1 oci:/srv/app/sub docker-archive:/srv/app"},
	} {
		must(0, CheckPattern(pattern))
		for want, texts := range map[bool]string{true: c.covered, false: c.others} {
			for text := range strings.FieldsSeq(texts) {
				if must(Parse(text)).Matches(pattern) != want {
					t.Errorf("%s matches %s: want %t", pattern, text, want)
				}
			}
		}
	}
	for _, pattern := range []string{"", "*", "/*", "python:*", "py*", "ghcr.io/*/app", "ghcr.io/*/*", "oci:/srv/*"} {
		if err := CheckPattern(pattern); !errors.Is(err, ErrInvalid) || must(Parse("python")).Matches(pattern) {
			t.Errorf("%q: got %v", pattern, err)
		}
	}
}
