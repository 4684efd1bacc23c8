package e2e

import (
	"regexp"
	"strings"
	"testing"
)

// rows matches a list of exactly these jobs.
func rows(ids ...string) string {
	pattern := "NUMBER .*\n"
	for _, id := range ids {
		pattern += `[\d.]+ +` + id[:8] + regexp.QuoteMeta(id[36:]) + " .*\n"
	}
	return pattern
}

func TestListFiltersAndPages(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "[users.op]\nrole = 'operator'\n[pools.builds]\nslots = 1"}).start(t)
	op := s.issue("op")
	good, bad := s.submit("--label", "team=web", "--label", "env=a=b,c", "true"), op.submit("--label", "team=web", "false")
	missing := s.submit("--label", "team=db", "no-such-program")
	s.jobc("wait", good, bad, missing)
	running, queued := s.gated("--pool", "builds"), op.submit("--pool", "builds", "true")
	middle := s.queried(missing).GetCreatedAt().AsTime().Format("2006-01-02T15:04:05.999999999Z")

	for flags, want := range map[string][]string{
		"":                                   {queued, running, missing, bad, good},
		"--state QUEUED":                     {queued},
		"--state running":                    {running},
		"--state Stopped --state queued":     {queued, bad, good},
		"--state failed":                     {missing, bad},
		"--failed":                           {missing, bad},
		"--state failed,running":             {running, missing, bad},
		"--state failed,stopped":             {missing, bad, good},
		"--failed --state stopped":           {bad},
		"--owner op":                         {queued, bad},
		"--pool builds":                      {queued, running},
		"--label team=web":                   {bad, good},
		"--label team=web --label env=a=b,c": {good},
		"--label team=web --failed":          {bad},
		"--label team=":                      {},
		"--since 1h --owner op":              {queued, bad},
		"--until 1h":                         {},
		"--since " + middle:                  {queued, running, missing},
		"--until " + middle:                  {bad, good},
	} {
		s.jobc(append([]string{"list"}, strings.Fields(flags)...)...).want(0, rows(want...), "")
	}
	op.jobc("list", "--label", "team=web").want(0, rows(bad), "")
	s.jobc("describe", good).want(0, holding("Label: +env=a=b,c\nLabel: +team=web\n"), "")

	const more = `jobc: there are more; add --page (\S+) for the next\n`
	token := func(r result) string { return regexp.MustCompile(more).ReplaceAllString(r.stderr, "$1") }
	first := s.jobc("list", "-n", "2").want(0, rows(queued, running), more)
	s.submit("true") // which shifts no page
	second := s.jobc("list", "-n", "2", "--page", token(first)).want(0, rows(missing, bad), more)
	s.jobc("list", "-n", "2", "--page", token(second)).want(0, rows(good), "")

	s.jobc("list", "--state", "done").refused("must be queued, created")
	s.jobc("list", "--since", "2030").refused("neither an age")
	s.jobc("list", "--label", "team").refused("write KEY=VALUE")
	s.jobc("list", good).refused("array")
}

func TestRetry(t *testing.T) {
	hostOnly(t)
	s, fixed := (&server{config: "[users.op]\nrole = 'operator'"}).start(t), scratch(t)+"/fixed"
	web, db := s.submit("--label", "team=web", "--key", "k", "test", "-e", fixed), s.submit("--label", "team=db", "test", "-e", fixed)
	good, theirs := s.submit("echo", "again"), s.issue("op").submit("false")
	s.jobc("wait", web, db, good, theirs).want(1, anything, "")
	writeFile(t, fixed, "")
	retry := func(original string, args ...string) {
		t.Helper()
		id := strings.TrimSpace(s.jobc(append([]string{"retry"}, args...)...).want(0, ".{36}\n", "").stdout)
		s.jobc("wait", id).want(0, "STOPPED 0\n", "")
		s.jobc("describe", id).want(0, holding("Retry of: +"+original[:8]+"\n"), "")
	}
	retry(good, good)
	retry(web, "--failed", "--label", "team=web")
	retry(db, "--failed")
	s.jobc("retry", "--failed").want(0, "", "jobc: no failed job is left to retry\n")
	s.jobc("status", web).want(0, "STOPPED 1\n", "")

	s.jobc("retry", "--failed", good, web).want(125, ".{36}\n", "jobc: cannot retry "+good[:8]+": .*succeeded.*\n")
	s.jobc("retry", s.gated()).refused("cannot retry")
	s.jobc("retry").refused("name the jobs")
	s.jobc("retry", "--failed", "--owner", "admin", web).refused("either ids or filters")
}
