package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// project is a flow whose files a test changes at random. Each step's file out tells of all that went into it.
type project struct {
	user
	random *rand.Rand
	dir    string
	// A step or a member fails while it has a file in traps.
	traps    string
	versions map[string]int
	param    int
}

var projectSteps = []string{"source", "map", "side", "reduce", "top", "any"}

func (p *project) write() {
	text := "[params]\nv = 0\n"
	for _, step := range []struct{ name, made, keys string }{
		{"source", "cat source.in", "input = ['source.in']"},
		{"map", `echo $JOB_ITEM; cat shared/* $JOB_INPUTS/source/out`, "input = ['shared']\neach_line = 'items'\ninput_from = ['source']"},
		{"side", "echo {v}; cat shared/*", "input = ['shared']"},
		{"reduce", "cat $JOB_INPUTS/map/*/out $JOB_INPUTS/side/out", "input_from = ['map', 'side']"},
		{"any", "cat $JOB_INPUTS/map/*/out", "input_from = ['map']\nafter_any = ['map']"},
		{"top", "cat $JOB_INPUTS/reduce/out", "input_from = ['reduce']"},
	} {
		text += fmt.Sprintf("[jobs.%s]\nrun = 'echo broken >out; test ! -e %s/%[1]s$JOB_ITEM && { echo %[3]d; %s; } >out'\n%s\n",
			step.name, p.traps, p.versions[step.name], step.made, step.keys)
	}
	writeFile(p.t, p.dir+"/jobs.toml", text)
	writeFile(p.t, p.dir+"/anew.toml", text)
	writeFile(p.t, p.dir+"/source.in", fmt.Sprintln(p.versions["source.in"]))
	writeFile(p.t, p.dir+"/shared/file", fmt.Sprintln(p.versions["shared"]))
	writeFile(p.t, p.dir+"/items", "a\nb\n"+strings.Repeat("c\n", p.versions["items"]))
}

func (p *project) pick(words ...string) string { return words[p.random.IntN(len(words))] }

func (p *project) run(file string, flags ...string) result {
	return p.jobc(append([]string{"flow", "run", p.dir + "/" + file, "--set", fmt.Sprint("v=", p.param)}, flags...)...)
}

// disturb does one thing that a user might between two runs. A value has few versions, so changes are often undone.
func (p *project) disturb() string {
	step := p.pick(projectSteps...)
	switch kind := p.random.IntN(8); kind {
	case 0, 1:
		what := p.pick(step, "source.in", "shared", "items")
		p.versions[what] = 1 - p.versions[what]
		p.write()
		return "change " + what
	case 2:
		p.param = 1 - p.param
		return "set v"
	case 3:
		step = p.pick("source", "map", "side")
		p.versions[step] = 1 - p.versions[step]
		p.write()
		p.run("jobs.toml", "--only", step)
		return "change and run only " + step
	case 4:
		p.jobc("rm", step)
		return "remove " + step
	case 5:
		p.jobc("retry", step, "--", "sh", "-c", "echo by hand >out")
		return "retry " + step
	default:
		trap := writeFile(p.t, p.traps+"/"+p.pick(step, "mapa", "mapb"), "")
		p.run("jobs.toml", "--force", p.pick(step, "map"))
		must(0, os.Remove(trap))
		return "fail at " + trap
	}
}

func (p *project) results() (all string) {
	for _, step := range projectSteps {
		all += p.jobc("cp", step+":out", "-").want(0, anything, "").stdout + "--\n"
	}
	return all
}

func testResumingEqualsRunningEverything(t *testing.T, u user, seed uint64, rounds int) {
	p := &project{user: u, random: rand.New(rand.NewPCG(seed, 19)), dir: t.TempDir(), traps: scratch(t), versions: map[string]int{}}
	p.write()
	var history []string
	var told string
	for range rounds {
		for range 1 + p.random.IntN(2) {
			history = append(history, p.disturb())
		}
		told += p.run("jobs.toml").want(0, anything, anything).stdout
		resumed := p.results()
		p.run("anew.toml", "--force", "source", "--force", "side").want(0, anything, anything)
		if anew := p.results(); resumed != anew || strings.Contains(anew, "broken") {
			t.Fatalf("after %q, resuming gave\n%s\nand running everything gave\n%s", history, resumed, anew)
		}
		p.run("jobs.toml").want(0, `(\w+ +is reused from job \d+\n){6}Run \d+ succeeded.\n`, "")
	}
	if !strings.Contains(told, "is reused") || !strings.Contains(told, "runs in part") {
		t.Errorf("the seed has missed a case:\n%s", told)
	}
}

func TestResumingEqualsRunningEverything(t *testing.T) {
	hostOnly(t)
	testResumingEqualsRunningEverything(t, serve(t).user, *crashSeed, int(*crashJobs)/15)
}

func TestFlowsAndSchedulesInACluster(t *testing.T) {
	hostOnly(t)
	hook := newWebhook(t)
	c := newCluster(t, hook.table("hook"), "--archive", t.TempDir())
	nodes := []*server{c.add("a"), c.add("b")}
	marks := scratch(t)
	file := writeFile(t, t.TempDir()+"/jobs.toml", "notify = 'hook'\n[jobs.mark]\ninput = 'jobs.toml'\nrun = 'cat jobs.toml >/dev/null && echo ran >>"+marks+"/$SCHEDULED_AT'")
	nodes[0].jobc("schedule", "add", "tick", "--every", "1s", "--overlap", "allow", "--catch-up", "all", "--flow", file).want(0, anything, "")

	testResumingEqualsRunningEverything(t, nodes[1].user, 3, 2)

	nodes[0].stop()
	before := len(must(os.ReadDir(marks)))
	eventually(t, func() string {
		if len(must(os.ReadDir(marks))) < before+2 {
			return "the other node makes no runs"
		}
		return ""
	})
	wantEachSecondOnce(nodes[1].user, "tick", marks)
	nodes[1].awaitEmptyOutbox()
	told := map[int64]bool{}
	for _, message := range hook.received() {
		told[message.GetFlowRun()] = message.GetType() == "flow.succeeded" && message.GetSchedule() == "tick"
	}
	if len(told) != len(must(os.ReadDir(marks))) || !told[hook.received()[0].GetFlowRun()] {
		t.Errorf("messages: %v", hook.received())
	}
}

// wantEachSecondOnce pauses a schedule that is due each second, and checks that each due time has added one line to the
// file with its name. It returns the schedule's jobs.
func wantEachSecondOnce(u user, name, marks string) []*jobv1.Job {
	u.t.Helper()
	u.jobc("schedule", "pause", name).want(0, anything, "")
	u.jobc("wait", "--label", "schedule="+name).want(0, anything, "")
	c := u.client()
	stored := must(c.GetSchedule(u.t.Context(), &jobv1.GetScheduleRequest{Name: name})).GetSchedule()
	seconds := 0
	for due := stored.GetLastRun().GetDueAt().AsTime(); due.After(stored.GetCreatedAt().AsTime()); due = due.Add(-time.Second) {
		seconds++
		if text, err := os.ReadFile(marks + "/" + due.Format(time.RFC3339)); string(text) != "ran\n" {
			u.t.Errorf("the run for %v left %q (%v)", due, text, err)
		}
	}
	jobs := must(c.ListJobs(u.t.Context(), &jobv1.ListJobsRequest{Labels: map[string]string{"schedule": name}, PageSize: 1000})).GetJobs()
	if seconds < 2 || len(jobs) != seconds {
		u.t.Errorf("%d jobs for %d due times", len(jobs), seconds)
	}
	return jobs
}

func TestAStepRunsAgainWhenItsImageHasChanged(t *testing.T) {
	needContainers(t)
	r := newRegistry(t)
	push := func(version string) string {
		return r.push("tool", busyboxImage(v1.Config{Env: []string{"VERSION=" + version}}, nil))
	}
	config := fmt.Sprintf("pools.default = {runtime = 'runc', image = %q}", push("1"))
	// The node that is asked has no images of its own.
	c := newCluster(t, config)
	worker := c.newNode("worker", "--insecure-registry", r.host)
	worker.wrapper = r.newServer(t, config).wrapper
	worker.start(t)
	s := c.add("front", "--no-worker")
	file := writeFile(t, t.TempDir()+"/jobs.toml", "jobs.cached = {run = 'echo $VERSION', array = '1-2'}\njobs.pulled = {run = 'echo $VERSION', pull = true}")
	s.jobc("flow", "run", file).want(0, anything, "")
	s.jobc("flow", "run", file, "--dry-run").want(0, "cached +is reused.*\npulled +is reused.*\n", "")
	push("2")
	s.jobc("flow", "run", file, "--only", "cached").want(0, "cached +is reused.*\n.*\n", "")
	s.jobc("flow", "run", file, "--only", "pulled").want(0, holding("pulled +runs, since its image has changed"), "")
	s.jobc("flow", "run", file).want(0, holding("cached +runs, since its image has changed\npulled +is reused"), "")
	s.jobc("logs", "cached").want(0, "2\n2\n", anything)
}

func TestWhoSeesAndSteersFlowsAndSchedules(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "users = {ann.role = 'operator', bob.role = 'operator', eve = {role = 'operator', scope = 'all'}}"}).start(t)
	ann, bob, eve := s.issue("ann"), s.issue("bob"), s.issue("eve")
	file := writeFile(t, t.TempDir()+"/jobs.toml", "params.p = 'hush'\njobs.a = {run = 'echo {p}; sleep 600', env = 'TOKEN=hush'}")
	ann.jobc("schedule", "add", "s", "--every", "1h", "--flow", file).want(0, anything, "")
	following := ann.background("flow", "run", file).expect("a  has started as job 1\n")

	bob.jobc("flow", "list").want(0, "RUN .*\n", "")
	bob.jobc("flow", "list", "--owner", "ann").want(0, "RUN .*\n", "")
	bob.jobc("flow", "status", "1").refused("no such run")
	bob.jobc("flow", "status", "--wait", "1").refused("no such run")
	bob.jobc("flow", "stop", "1").refused("no such run")
	bob.jobc("flow", "run", file, "--dry-run").want(0, "a +runs, since it has not run before\n", "")
	bob.jobc("schedule", "list", "--owner", "ann").want(0, "NAME .*\n", "")
	for _, verb := range []string{"describe", "run", "pause", "resume", "rm"} {
		bob.jobc("schedule", verb, "s", "--owner", "ann").refused("no such schedule")
	}

	eve.jobc("--json", "flow", "status", "1").want(0, holding(`"name": ?"a"`), "").wantNo("fingerprint")
	eve.jobc("--json", "schedule", "describe", "s", "--owner", "ann").want(0, holding("TOKEN"), "").wantNo("hush")
	for _, verb := range []string{"run", "resume", "rm"} {
		eve.jobc("schedule", verb, "s", "--owner", "ann").refused("only a schedule's owner or an admin")
	}

	must(0, following.Process.Signal(os.Interrupt))
	following.finish().want(143, holding("Run 1 stopped at step a"), "")
	s.jobc("schedule", "run", "s", "--owner", "ann").want(0, "2\n", "")
	ann.jobc("flow", "list").want(0, holding("\n2 +ann .* s "), "")
	// A schedule's runs are apart from those by hand.
	ann.jobc("flow", "status", file).want(0, "Run 1 "+anything, "")
	ann.jobc("flow", "run", file, "--dry-run").want(0, "a +runs, since it was stopped last time\n", "")

	s.jobc("user", "set", "temp", "--role", "operator").want(0, anything, anything)
	s.issue("temp").jobc("schedule", "add", "left", "--every", "1h", "true").want(0, anything, "")
	s.jobc("user", "rm", "temp").want(0, anything, anything)
	s.jobc("schedule", "list", "--owner", "temp").want(0, holding("left .* paused"), "")
}

func BenchmarkFlow(b *testing.B) {
	const steps = 1000
	alone, node := serve(b), newCluster(b, "", "--archive", b.TempDir()).add("a")
	for _, shape := range []struct {
		name, keys string
		*server
	}{
		{"a chain", "input_from = 'PREVIOUS'", alone},
		{"a chain with an input each", "input_from = 'PREVIOUS'\ninput = 'NAME.in'", alone},
		{"a chain with reads and writes", "after = 'PREVIOUS'\nreads = ['PREVIOUS.in', 'jobs.toml']\nwrites = 'NAME.in'", alone},
		{"a chain, on PostgreSQL", "input_from = 'PREVIOUS'", node},
	} {
		s := shape.server
		compare("A flow of 1,000 steps, "+shape.name+": the whole client process", 3, func(r *race, _ int) {
			dir := b.TempDir()
			text := "[jobs.s0]\nrun = 'true'\ndelay = '1s'\n"
			writeFile(b, dir+"/s0.in", "")
			for n := 1; n < steps; n++ {
				name := fmt.Sprint("s", n)
				text += fmt.Sprintf("[jobs.%s]\nrun = 'true'\n%s\n", name, strings.NewReplacer("PREVIOUS", fmt.Sprint("s", n-1), "NAME", name).Replace(shape.keys))
				writeFile(b, dir+"/"+name+".in", name)
			}
			file := writeFile(b, dir+"/jobs.toml", text)
			r.time("submitted", 1, func() { s.jobc("flow", "run", "--detach", file).want(0, `\d+\n`, "") })
			s.jobc("flow", "status", "--wait", file).want(0, anything, "")
			var told string
			r.time("found unchanged", 1, func() { told = s.jobc("flow", "run", file).want(0, anything, "").stdout })
			if reused := len(regexp.MustCompile("is reused").FindAllString(told, -1)); reused != steps {
				b.Errorf("%d steps were reused", reused)
			}
		})
	}
}
