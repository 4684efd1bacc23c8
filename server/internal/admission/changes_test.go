package admission

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
)

const editors = `
[users.ann]
role = "operator"
max_memory = "1G"
[pools.boxed]
runtime = "runc"
image = "alpine"
[pools.out]
runtime = "external"
`

func (r *rig) tryEdit(user, id, text string, unset ...string) error {
	find := func(id string) (queue.Job, error) { return r.Queue.Jobs.Find(id, queue.Viewpoint{Caller: user}) }
	changes := Changes{Set: queuetest.Request(r.t, text), Unset: unset}
	_, err := r.Edit(r.t.Context(), r.User(user), r.Get(id), changes, find)
	return err
}

// An edited job is the job that would have been submitted with those options.
func TestAnEditGivesWhatASubmitWould(t *testing.T) {
	r := newRig(t, editors)
	const old = `program: "a" args: "1" name: "n" timeout {seconds: 5} env {key: "K" value: "1"} env {key: "L" value: "2"} `
	for _, c := range []struct {
		before, changes, unset, after string
	}{
		{old, `program: "b"`, "", strings.Replace(old, `"a" args: "1"`, `"b"`, 1)},
		{old, `env {key: "K" value: "3"}`, "env.L timeout name", `program: "a" args: "1" env {key: "K" value: "3"}`},
		{`program: "a"`, `limits {memory_bytes: 67108864}`, "", `program: "a" limits {memory_bytes: 67108864}`},
		{`program: "a" limits {cpus: 0.5 memory_bytes: 67108864}`, ``, "limits.memoryBytes", `program: "a" limits {cpus: 0.5}`},
		{`program: "a" limits {cpus: 1}`, `pool: "boxed"`, "", `program: "a" limits {cpus: 1} pool: "boxed"`},
		{`program: "a" pool: "boxed"`, `pool: "default"`, "", `program: "a"`},
		{`program: "a"`, `pool: "out"`, "", `program: "a" pool: "out"`},
		{`program: "a" delay {seconds: 100}`, `start_at {seconds: 5}`, "", `program: "a" start_at {seconds: 5}`},
		{`program: "a" array {range: "1-3"}`, `args: "{index}" array {parallel: 1}`, "", `program: "a" args: "{index}" array {range: "1-3" parallel: 1}`},
	} {
		edited := must(r.try("ann", c.before+" hold: true")).ID
		if err := r.tryEdit("ann", edited, c.changes, strings.Fields(c.unset)...); err != nil {
			t.Errorf("%+v: %v", c, err)
			continue
		}
		got := r.spec(edited)
		want := r.spec(must(r.try("ann", c.after+" hold: true")).ID)
		if !proto.Equal(got.Request, want.Request) || got.Reserve != want.Reserve || got.Needs != want.Needs || len(got.Template) != len(want.Template) {
			t.Errorf("%+v:\n got %v %v\nwant %v %v", c, got.Request, got.Reserve, want.Request, want.Reserve)
		}
	}
}

func TestAnEditIsCheckedLikeASubmit(t *testing.T) {
	r := newRig(t, editors)
	id := must(r.try("ann", `program: "true" hold: true`)).ID
	before := r.spec(id).Request
	for changes, want := range map[string]string{
		`limits {memory_bytes: 2147483648}`: "denied: the most that you may ask for",
		`network: NETWORK_HOST`:             "denied: you may not use that network",
		`run_as: "daemon"`:                  "denied: your jobs run as nobody",
		`here {} workdir: "/"`:              "denied: with a certificate, --here needs an account",
		`pool: "none"`:                      "invalid: there is no pool",
		`priority: 5000`:                    "invalid: the priority must be",
		`key: "k"`:                          "invalid: a job's key cannot be changed",
		`array {range: "1-2"}`:              "invalid: a job's array.range cannot be changed",
		`array {parallel: 2}`:               "invalid: the job is not an array",
		`after: "last"`:                     "the job could never start: it would wait for itself",
		``:                                  "invalid: the edit changes nothing",
	} {
		if got := verdict(r.tryEdit("ann", id, changes)); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", changes, got, want)
		}
	}
	// An admin's edit is held to the owner's entry too.
	if got := verdict(r.tryEdit("admin", id, `network: NETWORK_HOST`)); !strings.HasPrefix(got, "denied") {
		t.Errorf("an admin's edit: %s", got)
	}
	if got := verdict(r.tryEdit("ann", id, ``, "limits.speed")); !strings.Contains(got, `no field "limits.speed"`) {
		t.Errorf("an unknown field: %s", got)
	}
	if after := r.spec(id).Request; !proto.Equal(before, after) {
		t.Errorf("the refusals left %v", after)
	}
}

func TestARetryOfASweepKeepsItsValues(t *testing.T) {
	r := newRig(t, "")
	id := r.submit(`args: "{b}" env {key: "A" value: "<{a}>"} array {columns: ["a", "b"] rows {values: ["1", "x"]} rows {values: ["2", ""]}}`)
	r.End(id+".1", 0, queue.Remains{})
	r.End(id+".2", 1, queue.Remains{})
	asked := &jobv1.RetryJobRequest{FailedOnly: true, Changes: queuetest.Request(t, `limits {memory_bytes: 67108864}`)}
	retry := must(r.Retry(t.Context(), r.User("admin"), r.Get(id), asked, nil))

	member := r.spec(retry.ID + ".2")
	variables := member.ForWorker(nil).Vars
	if member.Request.GetEnv()["A"] != "<2>" || member.Request.GetArgs()[0] != "" || variables["VALUE_a"] != "2" || variables["ITEM"] != "a=2 b=" {
		t.Errorf("the member is %v, with %v", member.Request, variables)
	}
	if member.Reserve != (job.Resources{Memory: 64 << 20}) || retry.Status.GetArray().GetSize() != 1 {
		t.Errorf("the retry reserves %v, and is %v", member.Reserve, retry.Status)
	}
}

func TestSweepsThatAreRefused(t *testing.T) {
	r := newRig(t, "")
	for text, want := range map[string]string{
		`array {columns: "a"}`:                                                "needs either a range or items, or else columns and rows",
		`array {range: "1" columns: "a" rows {values: "1"}}`:                  "needs either",
		`array {rows {values: "1"}}`:                                          "needs from 1 to 256 columns",
		`array {columns: ["a", "a"] rows {values: ["1", "2"]}}`:               `two columns are named "a"`,
		`array {columns: "{a}" rows {values: "1"}}`:                           "with no braces",
		`array {columns: "a" rows {values: "1"} rows {}}`:                     "row 2 has 0 values",
		`array {columns: "a" rows {values: "\000"}}`:                          "row 1 contains a NUL byte",
		`args: "{b}" array {columns: "a" rows {values: "1"}}`:                 "{b} names no column",
		`env {key: "K" value: "{b}"} array {columns: "a" rows {values: "1"}}`: "in a variable, {b} names no column",
		`args: "` + strings.Repeat("{a}", 3000) + `" array {columns: "a" rows {values: "` + strings.Repeat("x", 1000) + `"}}`: "larger than the limit of 1 MiB",
	} {
		if _, err := r.try("admin", `program: "echo" `+text); !strings.Contains(verdict(err), want) {
			t.Errorf("%.80s: got %v, want %q", text, err, want)
		}
	}
}
