package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// model is the client of one jobc mcp.
type model struct {
	*sdk.ClientSession
	t       *testing.T
	process *exec.Cmd
}

type arguments = map[string]any

func connectModel(t *testing.T, command *exec.Cmd) model {
	t.Helper()
	session := must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: command}, nil))
	t.Cleanup(func() { session.Close() })
	return model{session, t, command}
}

// call returns a tool's answer, in which an error is the field "error".
func (m model) call(tool string, args arguments) (answer map[string]any) {
	result, err := m.CallTool(m.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return map[string]any{"error": err.Error()}
	}
	text := result.Content[0].(*sdk.TextContent).Text
	if result.IsError {
		return map[string]any{"error": text}
	}
	must(0, json.Unmarshal([]byte(text), &answer))
	return answer
}

// want calls a tool, and checks that some fields of its answer each match a pattern whole. It returns the field "id".
func (m model) want(tool string, args arguments, fields map[string]string) string {
	m.t.Helper()
	answer := m.call(tool, args)
	if answer["error"] != nil && fields["error"] == "" {
		m.t.Fatalf("%s %.200v: %v", tool, args, answer["error"])
	}
	for field, pattern := range fields {
		if !matches(pattern, fmt.Sprint(answer[field])) {
			m.t.Errorf("%s %.200v: want %s %q in %.600v", tool, args, field, pattern, answer)
		}
	}
	return fmt.Sprint(answer["id"])
}

func (m model) wantRefused(tool string, args arguments, pattern string) {
	m.t.Helper()
	m.want(tool, args, map[string]string{"error": holding(pattern)})
}

func TestMCPsTools(t *testing.T) {
	hostOnly(t)
	type fields = map[string]string
	s := serve(t)
	m := connectModel(t, s.command("mcp", "--session", "work"))

	m.want("run_code", arguments{"language": "python", "code": "print(input(), open('a/b').read()); exit(3)", "stdin": "in", "files": fields{"a/b": "file"}},
		fields{"stdout": "in file\n", "succeeded": "false", "exit_code": "3", "reason": "exited"})
	m.want("run_code", arguments{"code": "sleep 600", "timeout_seconds": 0.1}, fields{"succeeded": "false", "reason": "timed_out"})
	m.wantRefused("run_code", arguments{"code": "", "language": "cobol"}, "no language")

	sandbox := m.want("start_sandbox", nil, nil)
	m.want("write_file", arguments{"id": sandbox, "path": "bin/run", "content": "#!/bin/sh\ncat >kept", "executable": true}, nil)
	m.want("write_file", arguments{"id": sandbox, "path": "raw", "content": "/w==", "base64": true}, fields{"bytes": "1"})
	m.want("run_in_sandbox", arguments{"id": sandbox, "code": "bin/run; : >empty", "stdin": "é"}, fields{"succeeded": "true", "exit_code": "0"})
	m.want("list_files", arguments{"id": sandbox}, fields{"files": holding("kind:directory name:bin", "bytes:2 kind:file name:kept")})
	m.want("read_file", arguments{"id": sandbox, "path": "kept"}, fields{"content": "é", "more": "false"})
	m.want("read_file", arguments{"id": sandbox, "path": "kept", "offset": 2}, fields{"content": "", "more": "false"})
	m.want("read_file", arguments{"id": sandbox, "path": "empty"}, fields{"content": ""})
	m.want("read_file", arguments{"id": sandbox, "path": "raw"}, fields{"content": "/w==", "base64": "true"})
	m.wantRefused("read_file", arguments{"id": sandbox, "path": "bin"}, "is a directory")
	for _, tool := range []string{"run_code", "run_in_sandbox"} {
		args := arguments{"code": "seq 100000"}
		if tool == "run_in_sandbox" {
			args["id"] = sandbox
		}
		answer := m.call(tool, args)
		if len(fmt.Sprint(answer["stdout"])) != 16<<10 || answer["stdout_truncated"] != true {
			t.Errorf("%s: %.200v", tool, answer)
		}
	}

	text := "x" + strings.Repeat("é€", 20_000)
	job := m.want("submit_job", arguments{"name": "long", "code": latch + "tee out <in", "files": fields{"in": text}}, fields{"name": "mcp/long"})
	m.want("job_status", arguments{"id": job, "wait_seconds": 0.05}, fields{"state": "created|started", "succeeded": "<nil>"})

	// It ends while a call is under way.
	go m.call("run_in_sandbox", arguments{"id": sandbox, "code": "touch running; sleep 600"})
	s.awaitOutput("running", "exec", sandbox, "ls")
	must(0, m.process.Process.Signal(syscall.SIGTERM))
	m.Wait()
	s.jobc("wait", sandbox).want(143, holding("cancelled"), anything)
	s.jobc("status", job).want(0, "STARTED\n", "")

	s.release(job)
	m = connectModel(t, s.command("mcp", "--session", "work"))
	m.want("job_status", arguments{"id": job, "wait_seconds": 50}, fields{"succeeded": "true"})
	m.want("list_jobs", nil, fields{"jobs": `\[map\[[^\]]*` + job + `[^\]]*\] map\[[^\]]*` + sandbox + `[^\]]*\]\]`})
	m.want("read_output", arguments{"id": job, "tail": true}, fields{"output": ".*é€", "more": "false", "next_offset": fmt.Sprint(len(text) + 6)})
	if got := m.readAll("read_output", "output", arguments{"id": job}); got != "ready\n"+text {
		t.Errorf("the output has %d bytes", len(got))
	}
	if got := m.readAll("read_file", "content", arguments{"id": job, "path": "out"}); got != text {
		t.Errorf("the file has %d bytes", len(got))
	}
}

// readAll joins the pieces of a file or of a job's output.
func (m model) readAll(tool, field string, args arguments) (whole string) {
	m.t.Helper()
	for {
		answer := m.call(tool, args)
		piece, ok := answer[field].(string)
		if !ok || len(piece) > 32<<10 {
			m.t.Fatalf("%s: %d bytes in %.200v", tool, len(piece), answer)
		}
		whole += piece
		args["offset"] = answer["next_offset"]
		if answer["more"] != true {
			return whole
		}
	}
}

func TestNoMCPToolWidensWhatItWasStartedWith(t *testing.T) {
	hostOnly(t)
	type fields = map[string]string
	s := (&server{config: team}).start(t)
	hostFile := writeFile(t, openDir(t)+"/data", "the host's")
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	connect := fmt.Sprintf("exec 3<>/dev/tcp/127.0.0.1/%d", listener.Addr().(*net.TCPAddr).Port)
	config := t.TempDir()
	writeFile(t, config+"/jobc/config.toml", "[defaults]\nnetwork = 'host'\nfiles = 'host'\nenv = ['SAVED=yes']")
	command := s.command("mcp", "--session", "work", "--timeout", "5m", "--max-jobs", "2", "--memory", "64M")
	command.Env = append(command.Env, "XDG_CONFIG_HOME="+config)
	m := connectModel(t, command)

	probe := arguments{"language": "bash", "code": "cat " + hostFile + "; (" + connect + ") && echo connected; echo $SAVED$MINE"}
	m.want("run_code", probe, fields{"stdout": "\n"})
	wider := connectModel(t, s.command("mcp", "--session", "work", "--files", "host", "--network", "host"))
	wider.want("run_code", probe, fields{"stdout": "the host'sconnected\n\n"})

	for _, extra := range []string{"network", "mounts", "input_from", "secrets", "here", "pool"} {
		m.wantRefused("submit_job", arguments{"code": "true", extra: "host"}, extra)
	}
	m.wantRefused("submit_job", arguments{"code": "true", "timeout_seconds": 301}, "at most 300")
	m.wantRefused("submit_job", arguments{"code": "true", "files": fields{"../x": ""}}, `has \.\. in it`)

	job := m.want("submit_job", arguments{"code": "true"}, nil)
	request := must(s.client().Wait(t.Context(), job)).GetRequest()
	if request.GetLimits().GetMemoryBytes() != 64<<20 || request.GetTimeout().GetSeconds() != 300 || request.GetFiles() != jobv1.Files_FILES_SYSTEM {
		t.Errorf("the job is %v", request)
	}
	retried := strings.TrimSpace(s.jobc("retry", job, "--files", "host").want(0, anything, anything).stdout)
	own := s.sandbox("--name", "own")
	others := s.issue("op").sandbox("--label", "mcp=work")
	for _, id := range []string{own, others, retried, "own", "last", "1", job[:8], ""} {
		for _, tool := range []string{"job_status", "stop_job", "read_output", "list_files"} {
			m.wantRefused(tool, arguments{"id": id}, "have made no job with that id")
		}
		m.wantRefused("read_file", arguments{"id": id, "path": "a"}, "have made no job with that id")
	}
	m.want("list_jobs", nil, fields{"jobs": `\[map\[[^\]]*` + job + `[^\]]*\]\]`})
	for _, id := range []string{own, others, wider.want("start_sandbox", nil, nil)} {
		m.wantRefused("run_in_sandbox", arguments{"id": id, "code": "true"}, "not the id of a live sandbox")
		m.wantRefused("write_file", arguments{"id": id, "path": "a", "content": ""}, "not the id of a live sandbox")
	}

	first := m.want("start_sandbox", nil, nil)
	m.want("run_in_sandbox", arguments{"id": first, "code": "ln -s " + hostFile + " link"}, fields{"succeeded": "true"})
	m.wantRefused("read_file", arguments{"id": first, "path": "link"}, "leads out of the job's directory")
	for _, path := range []string{hostFile, "../" + own + "/a", "../../" + own + "/files/a"} {
		m.wantRefused("read_file", arguments{"id": first, "path": path}, "outside the job's directory")
		m.wantRefused("write_file", arguments{"id": first, "path": path, "content": ""}, "outside the job's directory")
		m.wantRefused("list_files", arguments{"id": first, "path": path}, "within the job's directory")
	}
	m.want("start_sandbox", nil, nil)
	m.wantRefused("run_code", arguments{"code": "true"}, "--max-jobs")
	m.want("stop_job", arguments{"id": first}, fields{"reason": "cancelled"})
	last := m.want("start_sandbox", nil, nil)

	must(0, m.Close())
	s.jobc("status", last).want(0, holding("cancelled"), "")
	s.jobc("status", own).want(0, "STARTED\n", "")
}

func TestMCPStopsItsWorkWhenItsClientGoes(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	command := s.command("mcp")
	stdin := must(command.StdinPipe())
	mcp := background(t, command)
	fmt.Fprintln(stdin, `{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test"}}}`)
	must(mcp.stdout.ReadString('\n'))
	fmt.Fprintln(stdin, `{"jsonrpc": "2.0", "method": "notifications/initialized"}
{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "start_sandbox"}}
{"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": "sleep 3000", "timeout_seconds": 3000}}}`)
	s.awaitOutput(`(?s)STARTED.*STARTED`, "list")
	mcp.pipe.Close()
	stdin.Close()
	mcp.finish()
	s.awaitOutput(`\A.*\n.*cancelled.*\n\z`, "list")
}
