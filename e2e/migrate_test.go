package e2e

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestMigrate(t *testing.T) {
	hostOnly(t)
	c, archive := newCluster(t, ""), t.TempDir()
	s := serve(t, "--on-shutdown", "keep")
	ann := s.issue("ann", "--role", "operator")
	input := writeFile(t, t.TempDir()+"/in", "sent\n")
	old := ann.submit("--label", "k=v", "--key", "once", "--retries", "1", "--retry-delay", "0s", "--array", "1-2", "sh", "-c", "echo {index}.$JOB_ATTEMPT | tee file; [ $JOB_ATTEMPT = 2 ]")
	ann.jobc("wait", old).want(0, anything, "")
	running := s.submit("--cpus", "0.5", "--on-lost", "rerun", "sh", "-c", gate+"echo attempt $JOB_ATTEMPT")
	waiting := s.submit("--after", running, "--input", input, "cat", "in")
	s.jobc("schedule", "add", "later", "--every", "1d", "--input", input, "cat", "in").want(0, anything, "")
	s.awaitOutput("STARTED", "status", running)
	listed := s.jobc("list", "--owner", "ann").stdout

	flags := []string{"--database", c.database.url, "--node-name", "first"}
	migrate := func(more ...string) result {
		return jobd(t, slices.Concat([]string{"migrate", "--state-dir", s.state}, flags, more)...)
	}
	migrate().want(1, "", holding("another jobd is using"))
	s.stop()
	jobd(t, append([]string{"serve", "--state-dir", s.state}, flags...)...).want(1, "", holding("jobd migrate moves it"))
	migrate().want(1, "", holding(waiting+" has input files", "--archive"))
	flags = append(flags, "--archive", archive)
	migrate().want(0, "Copied 3 jobs.*\n", "")
	migrate().want(1, "", holding("nothing to migrate"))

	s.args = append(s.args, flags...)
	s.restart("--on-shutdown", "stop")
	c.authority, c.bundle = s.state, s.bundle
	second := c.add("second", "--archive", archive)
	ann.address = second.address
	second.jobc("list", "--owner", "ann").want(0, regexp.QuoteMeta(listed), "")
	ann.jobc("list", "--label", "k=v").want(0, holding(old[:8]), "")
	ann.jobc("start", "--key", "once", "true").refused("the key is taken")
	second.jobc("node").want(0, holding("first +ready +1 +0.5/"), "")
	second.jobc("node", "drain", "first").want(0, anything, "")
	s.open(running)
	second.jobc("stream", running).want(0, "ready\nattempt 1\n", "")
	second.jobc("stream", waiting).want(0, "sent\n", anything)
	eventually(t, func() string {
		if _, err := os.Stat(archive + "/v1/jobs/" + old + "/" + old + ".2.2.files.tar"); err != nil {
			return err.Error()
		}
		return c.sql("SELECT * FROM unsettled")
	})
	s.stop()
	ann.jobc("stream", old).want(0, "1.2\n2.2\n", anything)
	ann.curl("/v1/jobs/"+old+".1/output?attempt=1").want(0, "1.1\n", "")
	ann.jobc("cp", old+":file", "-").want(0, "1.2\n2.2\n", "")
	second.jobc("schedule", "run", "later").want(0, anything, "")
	second.jobc("stream", "later").want(0, "sent\n", anything)

	other := serve(t)
	other.stop()
	jobd(t, "migrate", "--state-dir", other.state, "--database", c.database.url, "--node-name", "third", "--archive", archive).want(1, "", holding("has jobs, users, schedules or secrets already"))
	other.restart()
}
