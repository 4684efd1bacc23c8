package admission

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
)

// tryFlow submits the flow f with some steps, and perhaps more fields, in protobuf's text format.
func (r *rig) tryFlow(user, steps, more string) (FlowReceipt, error) {
	request := &jobv1.RunFlowRequest{}
	must(0, prototext.Unmarshal([]byte(`flow {name: "f" `+steps+`} `+more), request))
	return (&Flows{Service: r.Service, Intake: r.Queue.FlowIntake}).Submit(r.t.Context(), r.User(user), request)
}

func step(name, request string) string {
	return fmt.Sprintf(`steps {name: %q request {program: "true" %s}} `, name, request)
}

func reused(name, id string) string {
	return fmt.Sprintf(`steps {name: %q unchanged: true reuse: %q} `, name, id)
}

func TestAFlowIsStoredWholeOrNotAtAll(t *testing.T) {
	r := newRig(t, "max_user_queued = 5\n"+editors)
	others := must(r.tryFlow("admin", step("a", ""), "")).Jobs[0].ID
	plain := must(r.try("ann", `program: "true"`)).ID
	first := step("a", "")
	for steps, want := range map[string]string{
		``:                                                 "from 1 to 5000 steps",
		first + step("a", ""):                              "step a: two steps",
		first + step("b c", ""):                            "needs a name",
		step("b", `after: "a"`) + first:                    `step b: it waits for "a", which is not a step before it`,
		first + step("b", `after: "`+plain+`"`):            "not a step before it",
		first + step("b", `pool: "none"`):                  "step b: there is no pool",
		first + step("b", `key: "k"`):                      "takes no key",
		first + step("b", `stdin: true`):                   "no stdin",
		first + step("b", `array {range: "1-9"}`):          "step b: too many queued jobs",
		first + step("b", `after: "a" after_failure: "a"`): "both succeed and fail",
		first + reused("b", others):                        "no such job",
		first + reused("b", plain):                         "no flow's step",
		first + `notify: "nowhere"`:                        "no destination",
	} {
		if _, err := r.tryFlow("ann", steps, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", steps, err)
		}
	}
	must(r.tryFlow("ann", first, "dry_run: true"))
	if latest := must(r.Queue.Jobs.Find("last", queue.Viewpoint{Caller: "ann"})); latest.ID != plain {
		t.Errorf("job %d is left of a flow that was not stored", latest.Number)
	}

	made := must(r.tryFlow("ann", first, `key: "k" after_run: 0`))
	if again := must(r.tryFlow("ann", first, `key: "k" after_run: 0`)); !again.Existed || again.Number != made.Number {
		t.Errorf("a repeat gave %+v", again)
	}
	if _, err := r.tryFlow("ann", step("b", ""), `key: "k"`); !errors.Is(err, queue.ErrKeyTaken) {
		t.Errorf("another flow with the key: %v", err)
	}
	if _, err := r.tryFlow("ann", first, `after_run: 0`); !errors.Is(err, queue.ErrOvertaken) {
		t.Errorf("a plan from before the last run: %v", err)
	}
}

func TestHowARunEnds(t *testing.T) {
	r := newRig(t, "")
	outcome := func(number int64) string {
		run := must(r.Queue.FlowRuns.Get(number))
		return fmt.Sprintln(run.GetEndedAt() != nil, run.GetSucceeded(), run.GetFailedStep(), run.GetFailure().GetExitCode())
	}
	want := func(number int64, text string) {
		t.Helper()
		if got := outcome(number); got != text+"\n" {
			t.Errorf("run %d is %q, want %q", number, got, text)
		}
	}

	// A step for a failure that does not come is no failure.
	run := must(r.tryFlow("admin", step("a", "")+step("rescue", `after_failure: "a"`)+step("after", `after: "rescue"`), ""))
	r.End(run.Jobs[0].ID, 0, queue.Remains{})
	want(run.Number, "true true  0")

	// The first failure is the first in time, and a later run that has taken a job over hears of its end too.
	run = must(r.tryFlow("admin", step("a", "")+step("b", "")+step("c", `after: "b"`), ""))
	later := must(r.tryFlow("admin", reused("a", run.Jobs[0].ID), ""))
	r.End(run.Jobs[1].ID, 4, queue.Remains{})
	want(run.Number, "false false b 4")
	r.End(run.Jobs[0].ID, 3, queue.Remains{})
	want(run.Number, "true false b 4")
	want(later.Number, "true false a 3")

	// A stop starts no step that waits for a failure.
	run = must(r.tryFlow("admin", step("a", "hold: true")+step("b", `after_any: "a"`), ""))
	must(0, r.Queue.FlowRuns.Stop(run.Number, time.Second))
	want(run.Number, "true false a 0")
	if r.Get(run.Jobs[1].ID).EverClaimed() {
		t.Error("b has started")
	}
	for _, spec := range run.Jobs {
		must(r.Queue.FlowRuns.Get(run.Number))
		must(r.Queue.Removals.Hide(r.Get(spec.ID)))
	}
	if _, err := r.Queue.FlowRuns.Get(run.Number); !errors.Is(err, queue.ErrNoRun) {
		t.Errorf("a run whose jobs have all been removed: %v", err)
	}
}

func TestRunsThatFindNothingChangedDoNotPileUp(t *testing.T) {
	r := newRig(t, "")
	id := must(r.tryFlow("admin", step("a", ""), "")).Jobs[0].ID
	r.End(id, 0, queue.Remains{})
	r.submit(`name: "a"`)
	for other := ""; !strings.HasPrefix(other, "a"); { // a job whose id the name could be the start of
		other = r.submit("")
	}
	for range 10 {
		must(r.tryFlow("admin", reused("a", id), ""))
	}
	if runs := must(r.Queue.FlowRuns.List(t.Context(), queue.RunFilter{}, 100)); len(runs) != 5 {
		t.Errorf("%d runs are kept", len(runs))
	}
	if named := must(r.Queue.Jobs.Find("a", queue.Viewpoint{Caller: "admin"})); named.ID != id {
		t.Errorf("a is job %d, and not the step that was reused since", named.Number)
	}
}

func TestPrivacyPassesToTheJobsThatReadFiles(t *testing.T) {
	r := newRigWithSecrets(t)
	run := must(r.tryFlow("ann", step("a", `secrets: "S"`)+step("b", `input_from: "a"`)+step("c", `input_from: "b"`)+step("d", `after: "a"`), ""))
	reader := must(r.try("ann", `program: "true" input_from: "c"`))
	got := fmt.Sprint(r.Get(run.Jobs[2].ID).Options.Private, r.Get(run.Jobs[3].ID).Options.Private, reader.Options.Private)
	if got != "true false true" {
		t.Error(got)
	}
	_, err := r.try("bob", fmt.Sprintf(`program: "/usr/bin/true" input_from: %q`, reader.ID))
	if !strings.HasPrefix(verdict(err), "denied: it cannot read the files") {
		t.Error(err)
	}
}

func TestInputNames(t *testing.T) {
	r := newRig(t, "")
	id := r.submit(`name: "one"`)
	r.submit(`name: "two"`)
	if got := r.spec(r.submit(`input_from: "one" input_names {key: "one" value: "data"}`)).InputName(id); got != "data" {
		t.Error(got)
	}
	for _, names := range []string{`{key: "one" value: "../x"}`, `[{key: "one" value: "x"}, {key: "two" value: "x"}]`} {
		if _, err := r.try("admin", `program: "true" input_from: ["one", "two"] input_names `+names); !strings.Contains(verdict(err), "the input name") {
			t.Errorf("%s: %v", names, err)
		}
	}
}
