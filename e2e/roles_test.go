package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const team = `
users.boss.role = "admin"
users.op.role = "operator"
users.lead = {role = "operator", scope = "all"}
users.viewer.role = "viewer"
users.other.role = "operator"
`

func drain[T any](stream *connect.ServerStreamForClient[T], err error) error {
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
	}
	return stream.Err()
}

func errorOf[T any](_ T, err error) error { return err }

// jobCalls lists each call that names a job, with the permission that it needs. Removal is last.
var jobCalls = []struct {
	name, needs string
	call        func(ctx context.Context, c protocol, id string) error
}{
	{"QueryJob", "query", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id}))
	}},
	{"WaitJob", "query", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.WaitJob(ctx, &jobv1.WaitJobRequest{Id: id}))
	}},
	{"StreamJobOutput", "stream", func(ctx context.Context, c protocol, id string) error {
		return drain(c.StreamJobOutput(ctx, &jobv1.StreamJobOutputRequest{Id: id}))
	}},
	{"StreamJobTrace", "stream", func(ctx context.Context, c protocol, id string) error {
		return drain(c.StreamJobTrace(ctx, &jobv1.StreamJobTraceRequest{Id: id}))
	}},
	{"GET output", "stream", func(_ context.Context, c protocol, id string) error {
		return c.plain("GET", "/v1/jobs/"+id+"/output")
	}},
	{"GET trace", "stream", func(_ context.Context, c protocol, id string) error {
		return c.plain("GET", "/v1/jobs/"+id+"/trace")
	}},
	{"GET files", "stream", func(_ context.Context, c protocol, id string) error {
		return c.plain("GET", "/v1/jobs/"+id+"/files/")
	}},
	{"ListJobFiles", "stream", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.ListJobFiles(ctx, &jobv1.ListJobFilesRequest{Id: id}))
	}},
	{"GetJobUsage", "query", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.GetJobUsage(ctx, &jobv1.GetJobUsageRequest{Id: id}))
	}},
	{"ListUsage", "query", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.ListUsage(ctx, &jobv1.ListUsageRequest{Id: id}))
	}},
	{"WatchJobs", "query", func(ctx context.Context, c protocol, id string) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.WatchJobs(ctx, &jobv1.WatchJobsRequest{Id: id})
		if err == nil && !stream.Receive() {
			return stream.Err()
		}
		return err
	}},
	{"RunJob after", "start", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.RunJob(ctx, &jobv1.RunJobRequest{Program: "true", After: []string{id}, Env: map[string]string{"TOKEN": "secret"}}))
	}},
	{"StopJob", "stop", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.StopJob(ctx, &jobv1.StopJobRequest{Id: id}))
	}},
	{"RemoveJob", "stop", func(ctx context.Context, c protocol, id string) error {
		return errorOf(c.RemoveJob(ctx, &jobv1.RemoveJobRequest{Id: id}))
	}},
}

func TestRolesByCallByOwnerByProtocol(t *testing.T) {
	hostOnly(t)
	s, ctx := (&server{config: team}).start(t), t.Context()
	other := s.issue("other").client()
	finished := func(c protocol) (string, error) {
		job, err := c.RunJob(ctx, &jobv1.RunJobRequest{Program: "true", Env: map[string]string{"TOKEN": "secret"}})
		if err == nil {
			err = errorOf(c.WaitJob(ctx, &jobv1.WaitJobRequest{Id: job.GetId()}))
		}
		return job.GetId(), err
	}
	for _, role := range []struct {
		name, permissions   string
		reaches, seesValues bool // of others' jobs
	}{
		{"boss", "start stop query stream manage", true, true},
		{"op", "start stop query stream", false, false},
		{"lead", "start stop query stream", true, false},
		{"viewer", "query stream", true, false},
		{"stranger", "", false, false},
	} {
		for name, c := range s.issue(role.name).protocols() {
			check := func(call, needs string, reached bool, err error) {
				t.Helper()
				want, got := "ok", "ok"
				if !strings.Contains(role.permissions, needs) || role.permissions == "" {
					want = "permission_denied"
				} else if !reached {
					want = "not_found"
				}
				if err != nil {
					got = connect.CodeOf(err).String()
				}
				if got != want {
					t.Errorf("%s, %s, %s: got %v, want %s", role.name, name, call, err, want)
				}
			}
			theirs := must(finished(protocol{JobServiceClient: other}))
			own, err := finished(c)
			check("RunJob", "start", true, err)
			check("GetInfo", "", true, errorOf(c.GetInfo(ctx, &jobv1.GetInfoRequest{})))
			check("GetSelf", "", true, errorOf(c.GetSelf(ctx, &jobv1.GetSelfRequest{})))
			check("ListPools", "query", true, errorOf(c.ListPools(ctx, &jobv1.ListPoolsRequest{})))
			check("UpdatePool", "manage", true, errorOf(c.UpdatePool(ctx, &jobv1.UpdatePoolRequest{Name: "default"})))
			check("PUT upload", "start", true, c.send("PUT", "/v1/uploads/name/file", "text"))
			check("ListUsers", "manage", true, errorOf(c.ListUsers(ctx, &jobv1.ListUsersRequest{})))
			check("SetUser", "manage", true, errorOf(c.SetUser(ctx, &jobv1.SetUserRequest{Name: "new", Entry: &jobv1.Policy{Role: jobv1.Role_ROLE_ADMIN}})))
			check("RemoveUser", "manage", true, errorOf(c.RemoveUser(ctx, &jobv1.RemoveUserRequest{Name: "new"})))

			page, err := c.ListJobs(ctx, &jobv1.ListJobsRequest{})
			check("ListJobs", "query", true, err)
			queried, _ := c.QueryJob(ctx, &jobv1.QueryJobRequest{Id: theirs})
			waited, _ := c.WaitJob(ctx, &jobv1.WaitJobRequest{Id: theirs})
			if slices.ContainsFunc(page.GetJobs(), func(job *jobv1.Job) bool { return job.GetId() == theirs }) != role.reaches {
				t.Errorf("%s, %s: listed %v", role.name, name, page)
			}
			for _, job := range append(page.GetJobs(), queried.GetJob(), waited.GetJob()) {
				if job != nil && strings.Contains(job.String(), "secret") != (role.seesValues || job.GetOwner() == role.name) {
					t.Errorf("%s, %s: saw %v", role.name, name, job)
				}
			}
			for _, call := range jobCalls {
				if own != "" {
					check(call.name+" of their own", call.needs, true, call.call(ctx, c, own))
				}
				err := call.call(ctx, c, theirs)
				check(call.name+" of another's", call.needs, role.reaches, err)
				const missing = "00000000-0000-0000-0000-000000000000"
				if !role.reaches && strings.ReplaceAll(fmt.Sprint(err), theirs, missing) != fmt.Sprint(call.call(ctx, c, missing)) {
					t.Errorf("%s, %s, %s: %v tells that the job exists", role.name, name, call.name, err)
				}
			}
		}
	}
}

func TestWhatOnlyAJobsOwnerMayDo(t *testing.T) {
	hostOnly(t)
	s := (&server{config: team}).start(t)
	id, c := s.submit("true"), s.issue("lead").client()
	for _, err := range []error{
		errorOf(c.WaitJob(t.Context(), &jobv1.WaitJobRequest{Id: id, Hold: true})),
		drain(c.StreamJobOutput(t.Context(), &jobv1.StreamJobOutputRequest{Id: id, Hold: true})),
		errorOf(c.RetryJob(t.Context(), &jobv1.RetryJobRequest{Id: id})),
		errorOf(c.WriteJobInput(t.Context(), &jobv1.WriteJobInputRequest{Id: id, Close: true})),
		errorOf(c.Exec(t.Context(), &jobv1.ExecJobRequest{Id: id, Program: "true"})),
		errorOf(c.Checkpoint(t.Context(), &jobv1.CheckpointJobRequest{Id: id})),
		errorOf(c.Restore(t.Context(), &jobv1.RestoreJobRequest{Id: id})),
	} {
		if connect.CodeOf(err) != connect.CodePermissionDenied {
			t.Errorf("got %v", err)
		}
	}
}

func TestManagingUsers(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "users.filed.role = 'viewer'\ngroups.small = {max_memory = '64M'}\npools.one.slots = 1"}).start(t)
	ann := s.issue("ann@example.com", "--role", "Operator")
	login := ann.command("login", ann.bundle)
	login.Env = []string{"HOME=" + t.TempDir()}
	execute(t, login).want(0, "", "jobc: you are ann@example.com on .*\n")
	ann.jobc("run", "true").want(0, "", "")

	s.jobc("user", "set", "ann@example.com", "--groups", "small", "--allow", "/usr/bin/:/tmp/", "--max-cpus", "2").want(0, anything, `jobc: "/tmp/" in allow allows nothing.*\n`)
	s.jobc("user", "set", "ann@example.com", "--unset", "allow,max-cpus", "--networks", "host").want(0, anything, "")
	s.jobc("user", "list").want(0, `NAME.*\nadmin +admin +built-in .*\nann@example.com +operator +store +scope=own groups=small networks=host max_memory=64MiB\nfiled +viewer +config .*\n`, "")
	ann.jobc("info").want(0, holding("role: +operator", "memory 64MiB"), "")
	for pattern, args := range map[string][]string{
		"only in the server's config": {"set", "filed", "--role", "admin"},
		`"admin" can be changed only`: {"rm", "admin"},
		"needs a role":                {"set", "bob"},
		`no group "big"`:              {"set", "bob", "--role", "viewer", "--groups", "big"},
		"not an absolute path":        {"set", "bob", "--role", "operator", "--allow", "bin"},
		"list is empty":               {"set", "bob", "--role", "operator", "--allow", ""},
		"at least 1 MiB":              {"set", "bob", "--role", "operator", "--total-memory", "1K"},
		`no such user: "bob"`:         {"rm", "bob"},
	} {
		s.jobc(append([]string{"user"}, args...)...).refused(pattern)
	}
	jobd(t, "certs", "issue", "filed", "--role", "admin", "--out", t.TempDir(), "--state-dir", s.state, "--config", s.configFile).want(1, "", holding("config file"))

	running, queued := ann.submit("--pool", "one", "sh", "-c", gate), ann.submit("--pool", "ONE", "true")
	follower := ann.background("stream", running).expect("ready\n")
	s.jobc("user", "rm", "ann@example.com").want(0, "", "")
	follower.finish().refused("does not know the user")
	s.open(running)
	s.jobc("wait", running).want(0, anything, "")
	s.jobc("wait", queued).want(125, anything, holding("does not know the user"))
}

func TestTheConfigHidesNoStoredEntry(t *testing.T) {
	hostOnly(t)
	s := serve(t, "--allow", "vic:/usr/bin/true")
	vic, sam := s.issue("vic", "--role", "viewer"), s.issue("sam", "--role", "admin")
	vic.jobc("run", "true").refused("lacks the permission job:start")
	s.jobc("user", "set", "vic", "--role", "operator", "--run-as", "daemon").want(0, holding("allow=/usr/bin/true run_as=daemon"), "")
	s.jobc("user", "rm", "vic").refused("would stay")

	writeFile(t, s.configFile, "users.sam.role = 'viewer'")
	s.awaitLog("(?s)stored entry is not in force.*user=sam.*reloaded the config")
	s.jobc("user", "list").want(0, holding("sam +viewer +config", "sam +- +store +not in force"), "")
	s.jobc("user", "rm", "sam").want(0, "", "")
	writeFile(t, s.configFile, "# no users") // an empty file would take a minute to come into force
	s.awaitLog("(?s)reloaded the config.*reloaded the config")
	sam.jobc("list").refused("does not know")
}

func TestTheAuditLog(t *testing.T) {
	hostOnly(t)
	s := (&server{config: team}).start(t)
	op := s.issue("op")
	id, theirs := op.submit("--env", "TOKEN=secret", "sh", "-c", "sleep 600\n"), s.submit("true")
	op.jobc("stop", id)
	op.jobc("rm", id)
	op.jobc("stop", theirs).refused("no such job")
	op.jobc("run", "--network", "host", "true").refused("networks")
	s.issue("viewer").jobc("stop", theirs).refused("lacks the permission job:stop")
	s.issue("stranger").jobc("list").refused("does not know")
	s.jobc("user", "set", "new", "--role", "viewer")
	s.jobc("user", "rm", "new")

	var got []string
	text := string(must(os.ReadFile(s.state + "/audit.log")))
	for line := range strings.Lines(text) {
		var record struct {
			Time, User, Action, Job string
			Version                 int
		}
		if must(0, json.Unmarshal([]byte(line), &record)); record.Time == "" || record.Version != 1 {
			t.Errorf("got %s", line)
		}
		if record.Action != "issue" {
			got = append(got, strings.TrimSpace(record.User+" "+record.Action+" "+record.Job))
		}
	}
	want := []string{
		"op start " + id, "admin start " + theirs, "op stop " + id, "op remove " + id, "op deny " + theirs,
		"op deny", "viewer deny", "stranger deny", "admin set-user", "admin remove-user",
	}
	if !slices.Equal(got, want) || strings.Contains(text+s.stderr.String(), "secret") {
		t.Errorf("got %s", text)
	}
}
