package e2e

import (
	"cmp"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// firstRelease returns the directory of that release's programs, which e2e/prerequisites builds.
func firstRelease(t *testing.T) string {
	dir := cmp.Or(os.Getenv("XDG_CACHE_HOME"), os.Getenv("HOME")+"/.cache") + "/jobd-test/releases/2d45649"
	need(t, errorOf(os.Stat(dir+"/jobd")) == nil, "the first release's programs, from e2e/prerequisites")
	return dir
}

// No archive can hold a process, and none should hold keys. So the first release makes this state anew each time.
func TestAnUpgradeFromTheFirstRelease(t *testing.T) {
	needContainers(t)
	old, r := firstRelease(t), newRegistry(t)
	image := r.push("app:1", busyboxImage(v1.Config{}, nil))
	s := r.newServer(t, "pools.held.slots = 1")
	s.binary = old + "/jobd"
	s.start(t)
	ann := user{t: t, bundle: t.TempDir() + "/bundle", address: s.address}
	sh(t, old, `./jobd certs issue ann --role operator --state-dir "$STATE" --out "$OUT"`, "STATE="+s.state, "OUT="+ann.bundle)
	s.jobc("user", "set", "ann", "--images", r.host+"/*").want(0, anything, anything)

	saved := ann.submit("--runtime", "gvisor", "--image", image, "sh", "-c", "kept=memory; "+latch+"echo $kept")
	running := ann.submit("--name", "talk", "-i", "sh", "-c", latch+"cat; umask 077; echo made >out")
	contained := ann.submit("--runtime", "runc", "--image", image, "sh", "-c", latch+"echo contained")
	for _, id := range []string{saved, running, contained} {
		ann.awaitOutput("ready", "stream", "--no-follow", id)
	}
	ann.jobc("checkpoint", saved).want(0, anything, "")
	reader := ann.submit("--input-from", running, "--env", "A=kept", "sh", "-c", "echo $A; cat $JOB_INPUTS/*/out")
	s.jobc("pool", "pause", "held").want(0, anything, anything)
	array := ann.submit("--pool", "held", "--array", "1-2", "echo", "{item}")
	keyed := []string{"--key", "k", "--input", writeFile(t, t.TempDir()+"/in", "sent\n"), "cat", "in"}
	first := ann.submit(keyed...)
	backup := t.TempDir() + "/backup"
	sh(t, old, `./jobd backup "$OUT" --state-dir "$STATE"`, "STATE="+s.state, "OUT="+backup)
	r.Close()

	s.crash()
	s.binary = ""
	s.restart()
	ann.jobc("exec", running, "echo", "inside").want(0, "inside\n", "")
	ann.jobc("describe", "talk").want(0, holding(running, "Number: +2\n"), "")
	ann.jobc("pause", "2").refused("earlier release")
	ann.jobc("signal", "2", "HUP").refused("earlier release")
	ann.jobc("status", "2").want(0, "STARTED\n", "")
	s.release(running)
	s.release(contained)
	attach := ann.command("attach", running)
	attach.Stdin = strings.NewReader("typed\n")
	execute(t, attach)
	ann.jobc("stream", running).want(0, "ready\ntyped\n", "")
	ann.jobc("stream", contained).want(0, "ready\ncontained\n", "")
	ann.jobc("stream", reader).want(0, "kept\nmade\n", anything)
	s.jobc("pool", "resume", "held").want(0, anything, anything)
	ann.jobc("stream", array).want(0, "1\n2\n", anything)
	if again := ann.submit(keyed...); again != first {
		t.Error("the key was forgotten")
	}
	eventually(t, func() string {
		return map[bool]string{false: "the checkpoint's image is not pinned"}[len(must(os.ReadDir(s.state+"/images/pins"))) == 1]
	})
	restored := strings.TrimSpace(ann.jobc("restore", saved).want(0, anything, "").stdout)
	s.release(restored)
	ann.jobc("stream", restored).want(0, "memory\n", "")
	ann.jobc("run", "--runtime", "runc", "--image", image, "id", "-u").want(0, "65534\n", fetching) // its USER was never stored
	ann.jobc("login", "--renew").want(0, "", holding("renewed"))

	(&server{state: backup}).start(t).jobc("pool").want(0, holding(`default +paused \(restored\)`), "")
}
