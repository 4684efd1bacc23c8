package admission

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
)

const hereUsers = `
[groups.team]
role = "operator"
run_as = "build"
[users.plain]
role = "operator"
[users.granted]
role = "operator"
run_as = "ann"
[users.capped]
role = "operator"
run_as = "ann"
max_memory = "1G"
[users.joined]
role = "operator"
local_account = "joe"
[users.teamed]
groups = ["team"]
[users.sharing]
role = "operator"
run_as = "nobody"
[users.rooted]
role = "admin"
run_as = "root"
[users.listed]
role = "operator"
run_as = "ann"
allow = ["/usr/bin/make"]
[users.offline]
role = "operator"
run_as = "ann"
networks = ["none"]
[users."unix:bob"]
role = "operator"
[pools.out]
runtime = "external"
[pools.boxed]
runtime = "runc"
runtimes = ["runc"]
`

func TestWhoGetsHereAndAsWhom(t *testing.T) {
	r := newRig(t, hereUsers)
	r.Labels = map[string]string{"node": "test", "gpu": "a100"}
	for _, c := range []struct {
		user, account, more, want string
	}{
		{"granted", "", "", "ann on any node, memory 0, output 0, NETWORK_HOST TMP_HOST"},
		{"capped", "", "", "ann on any node, memory 1073741824"},
		{"granted", "", "limits {memory_bytes: 1073741824}", "ann on any node, memory 1073741824"}, // which is past a sandboxed job's ceiling
		{"unix:bob", "bob", "", "bob on test, memory 0"},
		{"unix:bob", "bob", `require {key: "gpu" value: "a100"}`, "bob on any node"},
		{"joined", "joe", "", "joe on test"},
		{"admin", "root", "", "root on test"},
		{"plain", "", "", "denied: with a certificate, --here needs an account"},
		{"joined", "", "", "denied: with a certificate, --here needs an account"},
		{"admin", "", `run_as: "ann"`, "denied: with a certificate, --here needs an account"},
		{"teamed", "", "", "denied: --here needs an account of your own, and other users share build"},
		{"sharing", "", "", "denied: --here needs an account of your own, and other users share nobody"},
		{"rooted", "", "", "denied: --here needs an account of your own"},
		{"unix:bob", "bob", `run_as: "ann"`, "denied: a job with --here runs as your own account, bob"},
		{"listed", "", "", "denied: you have an allow-list"},
		{"offline", "", "", "denied: your entry's networks lack host"},
		{"granted", "", `pool: "out"`, "invalid: the jobs of the pool out do not run on this server's machines"},
		{"granted", "", `pool: "boxed"`, "denied: the pool boxed does not allow the runtime process"},
		{"granted", "", `image: "alpine"`, "invalid: a job with --here runs from the host's files"},
		{"granted", "", `network: NETWORK_BRIDGE`, "invalid: invalid job: a job with --here has the host's network or none"},
	} {
		caller := r.User(c.user)
		caller.Account = c.account
		request := queuetest.Request(t, `program: "true" hold: true workdir: "/" here {variables {key: "K" value: "secret"}} `+c.more)
		receipt, err := r.Service.Submit(t.Context(), caller, request, nil)
		got := verdict(err)
		if err == nil {
			stored := r.spec(receipt.ID).Request
			got = fmt.Sprintf("%s on %s, memory %d, output %d, %v %v", r.Get(receipt.ID).Options.HereAs, cmp.Or(stored.GetRequire()["node"], "any node"),
				stored.GetLimits().GetMemoryBytes(), stored.GetLimits().GetOutputBytes(), stored.GetNetwork(), stored.GetTmp())
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestNoRetryOrEditGainsAnAccount(t *testing.T) {
	r := newRig(t, hereUsers)
	here := queuetest.Request(t, `here {} workdir: "/"`)
	retry := func(user, account, id string, changes *jobv1.RunJobRequest) string {
		caller := r.User(user)
		caller.Account = account
		_, err := r.Retry(t.Context(), caller, r.Get(id), &jobv1.RetryJobRequest{Changes: changes}, nil)
		return verdict(err)
	}
	ended := func(user, text string) string {
		id := must(r.try(user, `program: "true" `+text)).ID
		r.End(id, 0, queue.Remains{})
		return id
	}
	sandboxed := ended("granted", "")
	unsandboxed := ended("granted", `here {} workdir: "/"`)

	for got, want := range map[string]string{
		retry("granted", "", sandboxed, here):                                                                          "ok",
		retry("admin", "root", sandboxed, here):                                                                        "denied: only a job's owner may give it --here",
		retry("admin", "", ended("admin", ""), here):                                                                   "denied: with a certificate",
		retry("granted", "", unsandboxed, queuetest.Request(t, `run_as: "bob"`)):                                       "denied: a job with --here runs as your own account",
		verdict(r.tryEdit("granted", must(r.try("granted", `program: "true" hold: true`)).ID, `here {} workdir: "/"`)): "invalid: an edit cannot add or drop --here",
	} {
		if !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	r.Configure(strings.ReplaceAll(hereUsers, `run_as = "ann"`, `run_as = "amy"`))
	if got := retry("granted", "", unsandboxed, nil); !strings.Contains(got, "no longer its owner's account") {
		t.Errorf("once the entry has another account: %s", got)
	}
}

func TestAKeyIgnoresCapturedVariables(t *testing.T) {
	r := newRig(t, hereUsers)
	const request = `program: "true" key: "k" workdir: "/" here {variables {key: "OLDPWD" value: "%s"}}`
	first := must(r.try("granted", fmt.Sprintf(request, "/a")))
	second := must(r.try("granted", fmt.Sprintf(request, "/b")))
	if second.ID != first.ID {
		t.Errorf("got the jobs %s and %s", first.ID, second.ID)
	}
}
