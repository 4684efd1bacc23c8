package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func TestAPoolKeepsContainersWarm(t *testing.T) {
	needContainers(t)
	r := newRegistry(t)
	pool := fmt.Sprintf("pools.default = {runtime = 'gvisor', image = %q", r.push("tool", busyboxImage(v1.Config{Env: []string{"FROM=image"}}, nil)))
	s := r.serve(t, pool+", warm = 1}")
	s.jobc("pool").want(0, holding(`tool \(1 warm\)`), "")
	waiting := func() []string { return must(filepath.Glob(s.state + "/worker/attempts/warm-*")) }
	// runWarm repeats a job until it finds a container that is ready. No job sees what another has left.
	runWarm := func(u user) {
		t.Helper()
		c := u.client()
		eventually(t, func() string {
			answer := must(c.RunToEnd(t.Context(), &jobv1.RunToEndRequest{
				Job: shellJob("ls /bin/left /tmp/left 2>/dev/null; touch /bin/left /tmp/left; echo $FROM; cat in - >out"), Stdin: "typed",
				Files: map[string]string{"in": "sent "}, ResultFiles: []string{"out"},
			}))
			if answer.GetStdout() != "image\n" || answer.GetFiles()["out"] != "sent typed" {
				t.Fatalf("got %v", answer)
			}
			return map[bool]string{false: "no job was warm"}[answer.GetStatus().GetWarm()]
		})
	}
	runWarm(s.user)
	runWarm(s.issue("guest", "--role", "operator"))

	eventually(t, func() string { return map[bool]string{false: "none is being made"}[len(waiting()) == 1] })
	before := waiting()[0]
	s.crash()
	s.restart()
	if strings.Contains(strings.Join(waiting(), " "), before) {
		t.Errorf("%s is left", before)
	}
	runWarm(s.user)
	writeFile(t, s.configFile, pool+"}")
	eventually(t, func() string { return strings.Join(waiting(), " ") })
	s.stopClean()
}
