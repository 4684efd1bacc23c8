package worker

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const planted = "planted-4f1c9b"

func withSecrets(spec Spec) Spec {
	spec.Secrets = Secrets{
		Env:   map[string]string{"TOKEN": planted},
		Files: map[string][]byte{"id.key": []byte(planted + "\x00\xff\n")},
	}
	return spec
}

// wantNowhere looks for the planted value in all the files beneath a directory.
func wantNowhere(t *testing.T, dir string) {
	t.Helper()
	found, err := exec.Command("grep", "-rlF", "-D", "skip", planted, dir).CombinedOutput()
	if len(found) > 0 || err == nil {
		t.Errorf("the value is on disk: %s", found)
	}
}

// usesSecrets prints usedSecrets, and then waits.
const (
	usesSecrets = `f=$JOB_SECRETS/id.key
		echo $(env echo "$TOKEN" | wc -c) $(wc -c <$f) $(stat -Lc %a $f) $([ -O $f ] && echo own) $( (echo x >$f) 2>/dev/null || echo fixed)
		until [ -e $JOB_DIR/go ]; do sleep 0.05; done; env true "$TOKEN"`
	usedSecrets = "15 17 400 own fixed\n"
)

func TestSecretsReachNoDisk(t *testing.T) {
	hostOnly(t)
	inLocalRuntimes(t, func(t *testing.T, w rig) {
		a := startReady(t, w, withSecrets(sh(usesSecrets)))
		wantNowhere(t, string(w.dir))
		must(0, w.Close())
		w = w.reopen(t)
		a = must(w.Attempt(a.ID()))
		if _, err := a.Checkpoint(t.Context()); w.can.Checkpoint && (!errors.Is(err, ErrCheckpoint) || !strings.Contains(err.Error(), "has secrets")) {
			t.Errorf("a checkpoint gave %v", err)
		}
		resume(a)
		expect(t, must(a.Wait(t.Context())), "stopped exited 0")
		if got := readAll(t, a, OutputOptions{}); got != usedSecrets {
			t.Errorf("got %q", got)
		}
		<-a.released
		wantNowhere(t, string(w.dir))

		trace := events(t, a, TraceOptions{})
		if w.can.Tracing && !slices.Contains(story(trace), "exit true 0") {
			t.Errorf("the trace has %q", story(trace))
		}
		if slices.ContainsFunc(trace, func(e Event) bool { return e.Args != nil }) {
			t.Errorf("the trace has arguments: %+v", trace)
		}
	})
}

// With root's account the job has no mounts of its own, and with another it has.
func TestSecretFilesOfOwnWorkEndWithIt(t *testing.T) {
	hostOnly(t)
	w := newWorker(t)
	for _, account := range []string{"nobody", "root"} {
		a := startReady(t, w, withSecrets(here(usesSecrets, func(s *Spec) { s.RunAs = account })))
		wantNowhere(t, string(w.dir))
		a.shim.send(killCommand)
		<-a.released
		if got := readAll(t, a, OutputOptions{}); got != usedSecrets {
			t.Errorf("as %s, got %q", account, got)
		}
		if _, err := os.Lstat(a.home + "/" + secretsName); err == nil {
			t.Errorf("as %s, its secrets' directory is left", account)
		}
	}
}

func TestWhatSecretsCannotBe(t *testing.T) {
	for want, change := range map[string]func(*Spec){
		"starts with JOB_":       func(s *Spec) { s.Secrets.Env["JOB_SECRETS"] = planted },
		"both by --env":          func(s *Spec) { s.Env = map[string]string{"TOKEN": "other"} },
		"NUL byte":               func(s *Spec) { s.Secrets.Env["TOKEN"] += "\x00" },
		"not UTF-8":              func(s *Spec) { s.Secrets.Env["TOKEN"] += "\xff" },
		"limit of 128 KiB":       func(s *Spec) { s.Secrets.Env["TOKEN"] += strings.Repeat("x", 128<<10) },
		"limit of 1 MiB":         func(s *Spec) { s.Secrets.Env["TOKEN"] += strings.Repeat("x", 1<<20) },
		"limit of 4 MiB":         func(s *Spec) { s.Secrets.Files["big"] = make([]byte, 4<<20) },
		"needs a plain name":     func(s *Spec) { s.Secrets.Files["../up"] = nil },
		`mount at "/run/secrets`: func(s *Spec) { s.Mounts = []Mount{{Source: "/srv", Target: "/run/secrets/more"}} },
		"from a checkpoint":      func(s *Spec) { s.Restore = ID{Job: "saved", Attempt: 1} },
		"LD_PRELOAD is not allowed": func(s *Spec) {
			s.Allow = []string{"/bin"}
			s.Secrets.Env["LD_PRELOAD"] = planted
		},
	} {
		err := with(withSecrets(sh("true")), change).Check()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), planted) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
	for _, remote := range Remotes {
		spec := withSecrets(sh("true"))
		spec.Runtime = remote.Like
		if remote.Like.Capabilities().Images {
			spec.Image = &Image{Name: "alpine"}
		}
		if err := spec.Check(); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "secrets") {
			t.Errorf("%s gave %v", remote.Like.Name(), err)
		}
	}
}
