package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// shellJob is a job whose timeout no busy machine gets to.
func shellJob(script string) *jobv1.RunJobRequest {
	return &jobv1.RunJobRequest{Program: "sh", Args: []string{"-c", script}, Timeout: durationpb.New(5 * time.Minute)}
}

func wantFields(t *testing.T, answer map[string]any, want string) {
	t.Helper()
	var fields map[string]any
	must(0, json.Unmarshal([]byte(want), &fields))
	for name, value := range fields {
		if fmt.Sprint(answer[name]) != fmt.Sprint(value) {
			t.Errorf("%s is not %q in %.2000v", name, value, answer)
		}
	}
}

// wantNothingKept waits until a server has no job, and nothing of one on its disk.
func (s *server) wantNothingKept() {
	s.t.Helper()
	eventually(s.t, func() string {
		left := strings.SplitAfter(s.jobc("list").stdout+s.jobc("list", "--removed").stdout, "COMMAND\n")
		var paths []string
		for _, pattern := range []string{"files/*", "inputs/*", "uploads/*/*", "worker/attempts/*", "worker/live/*"} {
			paths = append(paths, must(filepath.Glob(filepath.Join(s.state, pattern)))...)
		}
		if len(left) != 3 || strings.Count(strings.Join(left, ""), "\n") != 2 || len(paths) > 0 {
			return fmt.Sprint(left, paths)
		}
		return ""
	})
}

// testRunToEnd calls a server that may not be the one to run the jobs.
func testRunToEnd(t *testing.T, u user) {
	wantFields(t, u.post("RunToEnd", `{
		"job": {"program": "./run", "timeout": "300s"}, "stdin": "typed\n", "rawFiles": {"in/raw": "/w=="},
		"files": {"run": "#!/bin/sh\ncat; cat in/raw >&2; echo é >text; truncate -s 9M large; ln -s /etc/passwd link; exit 3"},
		"resultFiles": ["./text", "in//raw", ".", "large", "in", "link", "none"]}`),
		`{"stdout": "typed\n", "stderr": "\ufffd", "rawStdout": null, "rawStderr": "/w==", "stdoutTruncated": false, "files": {"./text": "é\n"}, "rawFiles": {"in//raw": "/w=="}}`)

	c := u.client()
	large := strings.Repeat("é", 400_000)
	job := shellJob("cat; mkdir dir; truncate -s 9M large; ln -s /etc/passwd link; exit 3")
	job.OutputCap = 700_001
	answer := must(c.RunToEnd(t.Context(), &jobv1.RunToEndRequest{Job: job, Stdin: large, ResultFiles: []string{"large", "dir", "link", "none"}}))
	if answer.GetStdout() != large[:700_000] || answer.GetRawStdout() != nil || !answer.GetStdoutTruncated() || answer.GetStderrTruncated() {
		t.Errorf("got %d bytes: %v", len(answer.GetStdout()), answer.GetStatus())
	}
	missing := answer.GetMissingFiles()
	if got := missing["large"] + missing["dir"] + missing["link"] + missing["none"]; !matches(holding("not fit", "directory", "leads out", "no such file"), got) {
		t.Errorf("got %q", missing)
	}
	if status := answer.GetStatus(); status.GetExitCode() != 3 || status.GetUsage().GetCpuTime().AsDuration() == 0 {
		t.Errorf("got %v", status)
	}

	id := strings.TrimSpace(u.jobc("sandbox", "--files", "system").want(0, `[0-9a-f-]{36}\n`, "").stdout)
	command := &jobv1.ExecJobRequest{Id: "last", Program: "sh", Args: []string{"-c", "tee kept; echo done >&2"}}
	inside := must(c.ExecToEnd(t.Context(), &jobv1.ExecToEndRequest{Command: command, Stdin: large + large, OutputCap: 5}))
	if inside.GetStdout() != "éé" || !inside.GetStdoutTruncated() || inside.GetStderr() != "done\n" || inside.GetStatus().GetUsage() == nil {
		t.Errorf("got %v", inside)
	}
	u.jobc("exec", id, "wc", "-c", "kept").want(0, "1600000 kept\n", "")
	u.jobc("exec", "--timeout", "10ms", id, "sleep", "600").want(124, "", `jobc: the command \(timed-out\): ran out of its 10ms.*\n`)
	u.jobc("describe", id).want(0, holding("a live sandbox", "files system", "Idle timeout: +10m"), "")
	u.jobc("stop", id).want(0, `STOPPED \(cancelled\)\n`, "")
}

func TestRunToEnd(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	testRunToEnd(t, s.user)
	s.jobc("wait", strings.TrimSpace(s.jobc("sandbox", "--idle-timeout", "1ms").stdout)).want(0, `STOPPED \(idle\)\n`, "")

	kept := fmt.Sprint(s.post("RunToEnd", `{"job": {"program": "seq", "args": ["9"], "outputCap": 2}, "keep": true}`)["id"])
	s.jobc("describe", kept).want(0, holding("files system", "Timeout: +10s", "Grace: +0s"), "")
	s.jobc("stream", kept).want(0, "1\n", holding("more than its --output-cap"))
	for want, request := range map[string]string{
		"has no job":      `{}`,
		"takes no array":  `{"job": {"program": "true", "array": {"range": "1-2"}}}`,
		"output_cap must": `{"job": {"program": "true", "outputCap": 99999999}}`,
		"either stdin":    `{"job": {"program": "true"}, "stdin": "a", "rawStdin": "/w=="}`,
		`has \.\. in it`:  `{"job": {"program": "true"}, "files": {"../a": ""}}`,
		"is absolute":     `{"job": {"program": "true"}, "resultFiles": ["/etc/passwd"]}`,
		"both":            `{"job": {"program": "true"}, "files": {"a": "", "a/b": ""}}`,
		"--tmp host":      `{"job": {"program": "true", "tmp": "TMP_HOST"}, "files": {"a": ""}}`,
	} {
		if answer := s.post("RunToEnd", request); answer["code"] != "invalid_argument" || !matches(holding(want), fmt.Sprint(answer["message"])) {
			t.Errorf("%s gave %v", request, answer)
		}
	}
}

func TestRunToEndThroughAnotherNode(t *testing.T) {
	hostOnly(t)
	c := newCluster(t, "", "--archive", t.TempDir())
	worker, front := c.add("worker"), c.add("front", "--no-worker")
	testRunToEnd(t, front.user)
	front.jobc("rm", "last").want(0, "", "")
	front.submit("--remove-after", "1ms", "true")
	eventually(t, func() string { return strings.Join(must(filepath.Glob(worker.state+"/files/*")), " ") })
}

func TestRunToEndKeepsNothing(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	c := s.client()
	must(c.RunToEnd(t.Context(), &jobv1.RunToEndRequest{Job: shellJob("cat in >out; echo words"), Files: map[string]string{"in": "text"}}))
	s.jobc("status", "1").refused("no such job")

	for _, paused := range []bool{true, false} {
		must(c.UpdatePool(t.Context(), &jobv1.UpdatePoolRequest{Name: "default", Paused: &paused}))
		ctx, hangUp := context.WithCancel(t.Context())
		go c.RunToEnd(ctx, &jobv1.RunToEndRequest{Job: shellJob("trap '' TERM; sleep 600"), Stdin: strings.Repeat("unread", 1<<20)})
		s.awaitOutput(map[bool]string{true: "QUEUED", false: "STARTED"}[paused], "list")
		hangUp()
		s.wantNothingKept()
	}
	s.jobc("usage").want(0, holding(`admin +2 `), "")
	if log := string(must(os.ReadFile(s.state + "/audit.log"))); strings.Count(log, `"action":"start"`) != 3 {
		t.Errorf("the audit log is %s", log)
	}
}

func TestAQueuedRunUnderAKeyGetsItsStdinAfterItsCallerHasGone(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	request := &jobv1.RunToEndRequest{Job: shellJob("cat"), Stdin: "typed"}
	request.Job.Key, request.Job.Hold = "once", true
	ctx, hangUp := context.WithCancel(t.Context())
	go s.client().RunToEnd(ctx, request)
	s.awaitOutput("QUEUED", "list")
	hangUp()
	s.jobc("resume", "1").want(0, anything, anything)
	s.jobc("logs", "1").want(0, "typed", anything)
}

func TestRunToEndUnderAKeyOutlastsACrash(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	request := &jobv1.RunToEndRequest{Job: shellJob(gate + "cat - in; head -c 9 /dev/urandom | od"), Stdin: "typed ", Files: map[string]string{"in": "sent "}}
	request.Job.Key = "once"
	ctx, hangUp := context.WithCancel(t.Context())
	go s.client().RunToEnd(ctx, proto.CloneOf(request))
	s.awaitOutput("STARTED", "list")
	hangUp()
	s.crash()
	s.restart()
	s.open(s.newest())

	c := s.client()
	first, again := must(c.RunToEnd(t.Context(), request)), must(c.RunToEnd(t.Context(), request))
	if !strings.HasPrefix(first.GetStdout(), "ready\ntyped sent 0") || !proto.Equal(first, again) {
		t.Errorf("got %v, and then %v", first, again)
	}
	s.jobc("describe", first.GetId()).want(0, holding("Removed after: +10m"), "")
	for _, change := range []func(*jobv1.RunToEndRequest){
		func(r *jobv1.RunToEndRequest) { r.Stdin = "other" },
		func(r *jobv1.RunToEndRequest) { r.Files["in"] = "other" },
	} {
		other := proto.CloneOf(request)
		change(other)
		if _, err := c.RunToEnd(t.Context(), other); connect.CodeOf(err) != connect.CodeAlreadyExists {
			t.Errorf("%v gave %v", other, err)
		}
	}
	s.jobc("rm", first.GetId()).want(0, "", "")
	s.submit("--remove-after", "1ms", "touch", "file")
	s.wantNothingKept()
}

func TestLanguagesWorkWithOnlyTheSystemsFiles(t *testing.T) {
	hostOnly(t)
	needPrograms(t, "python3", "node", "gcc", "java")
	// Node may be installed in a place of its own, which is what system_paths is for.
	node := must(filepath.EvalSymlinks(strings.TrimSpace(sh(t, "/", "node -p process.execPath"))))
	s := serve(t, "--system-paths", node)
	job := shellJob(`python3 -c 'import ssl, getpass, zoneinfo; print(getpass.getuser())'; ` + node + ` -p 'os.userInfo().username'
		gcc main.c && ./a.out; java -XshowSettings:properties -version 2>&1 | grep user.name`)
	answer := must(s.issue("guest", "--role", "operator").client().RunToEnd(t.Context(), &jobv1.RunToEndRequest{
		Job:   job,
		Files: map[string]string{"main.c": "#include <stdio.h>\nint main() { puts(\"C\"); }"},
	}))
	if !matches(`nobody\nnobody\nC\n +user.name = nobody\n`, answer.GetStdout()) {
		t.Errorf("got %v", answer)
	}
}

func TestAnEntryOrAPoolHoldsJobsToTheSystemsFiles(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "pools.strangers.files = 'System'\nusers.guest = {role = 'operator', files = 'system', host_tmp = true, run_as = 'daemon'}"}).start(t)
	data := writeFile(t, openDir(t)+"/data", "for all to read\n")
	later := s.issue("later", "--role", "operator")
	earlier := later.submit("sleep", "600")
	later.jobc("exec", earlier, "cat", data).want(0, "for all to read\n", "")
	s.jobc("user", "set", "later", "--files", "system").want(0, holding("files=system"), "")
	later.jobc("exec", earlier, "cat", data).refused("submitted before that")

	for _, held := range []struct {
		user
		pool string
	}{{s.user, "strangers"}, {s.issue("guest"), "default"}, {later, "default"}} {
		held.jobc("run", "--pool", held.pool, "cat", data).want(1, "", holding("No such file", "not among the system's files"))
		for _, flags := range []string{"--files host", "--tmp host"} {
			held.jobc(append([]string{"start", "--pool", held.pool}, strings.Fields(flags+" true")...)...).refused(`(files = "system"|host_tmp)`)
		}
	}
	s.issue("guest").jobc("start", "--here", "true").refused(`your entry has files = "system"`)
	s.jobc("run", "--pool", "strangers", "--mount", data+":/data:ro", "cat", "/data").want(0, "for all to read\n", "")
	s.jobc("run", "--cpu-time", "50ms", "sh", "-c", "while :; do :; done").want(124, "", holding(`out-of-cpu-time`, "50ms of CPU time"))
}
