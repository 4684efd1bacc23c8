// Package mcp offers jobd to a language model, as the tools of a Model Context Protocol server. jobc mcp calls it.
//
// The model is not trusted, and calls with the user's credentials. So these must hold:
//
//   - Each job is a copy of [Config.Job]. A tool gives only code, input, files for $JOB_DIR, a name and a shorter timeout.
//   - Each id from the model passes through [session], which knows only the jobs that were made here.
//   - No tool touches a file of the machine that this runs on.
//   - Each answer is of bounded size.
package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// cleanupTimeout bounds the stop of the sandboxes at the end.
const cleanupTimeout = 10 * time.Second

// Config is what the user has allowed.
type Config struct {
	Client *client.Client
	// Job has the options of every job. Unless it says otherwise, a job has only the system's files and no network.
	Job *jobv1.RunJobRequest
	// IdleTimeout is that of each live sandbox. It is nil for the server's default.
	IdleTimeout *durationpb.Duration
	// MaxJobs is how many jobs and sandboxes may be under way at once.
	MaxJobs int
	// Session, if it is set, lets this server read and stop the jobs of earlier ones that had the same.
	Session string
	Version string
}

// tools has a method for each tool.
type tools struct {
	client      *client.Client
	session     *session
	template    *jobv1.RunJobRequest
	idleTimeout *durationpb.Duration
}

// Serve answers on stdin and stdout until the client hangs up or ctx ends. It then stops the live sandboxes that it
// has started. Submitted jobs run on.
func Serve(ctx context.Context, config Config) error {
	name := cmp.Or(config.Session, rand.Text())
	t := &tools{
		client:      config.Client,
		session:     newSession(config.Client, name, config.MaxJobs),
		template:    confine(config.Job, name),
		idleTimeout: config.IdleTimeout,
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "jobd", Version: config.Version}, &sdk.ServerOptions{Instructions: instructions(t.template)})
	t.register(ctx, server)
	err := server.Run(ctx, &sdk.StdioTransport{})
	if ctx.Err() != nil {
		err = nil
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	return errors.Join(err, t.session.stopSandboxes(cleanup))
}

// confine names each default, so that none is left to the server.
func confine(options *jobv1.RunJobRequest, session string) *jobv1.RunJobRequest {
	job := proto.CloneOf(options)
	job.Files = cmp.Or(job.GetFiles(), jobv1.Files_FILES_SYSTEM)
	job.Network = cmp.Or(job.GetNetwork(), jobv1.Network_NETWORK_NONE)
	job.Tmp = jobv1.Tmp_TMP_PRIVATE
	proto.Merge(job, &jobv1.RunJobRequest{Labels: map[string]string{sessionLabel: session}})
	return job
}

// instructions tells the model what its code can count on.
func instructions(job *jobv1.RunJobRequest) string {
	text := "These tools run code on a jobd server, apart from the user's own machine and files. " +
		"Each run, sandbox and job has a directory of its own, $JOB_DIR, and starts there unless its image has another."
	if job.GetNetwork() == jobv1.Network_NETWORK_NONE {
		text += " There is no network, so nothing can be downloaded or installed."
	}
	if job.GetImage() != "" {
		text += fmt.Sprintf(" Code runs in the image %s.", job.GetImage())
	}
	for _, mount := range job.GetMounts() {
		text += fmt.Sprintf(" The user has shared %s.", mount.GetTarget())
	}
	if limit := job.GetTimeout().AsDuration(); limit > 0 {
		text += fmt.Sprintf(" No run, sandbox or job lasts longer than %v.", limit)
	}
	return text + " Only the user can change these limits."
}

func (t *tools) register(ctx context.Context, server *sdk.Server) {
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true}
	add(ctx, server, t.runCode, &sdk.Tool{
		Name:        "run_code",
		Description: "Run code once in a fresh sandbox, and return its outcome and the start of its output. Nothing is kept afterwards.",
	})
	add(ctx, server, t.startSandbox, &sdk.Tool{
		Name:        "start_sandbox",
		Description: "Start a live sandbox, whose files stay from one run_in_sandbox to the next. It ends when it has long been idle, or with this connection.",
	})
	add(ctx, server, t.runInSandbox, &sdk.Tool{
		Name:        "run_in_sandbox",
		Description: "Run code in a live sandbox, as a new process, and return its outcome and the start of its output.",
	})
	add(ctx, server, t.writeFile, &sdk.Tool{
		Name:        "write_file",
		Description: "Make or replace a file in a live sandbox's $JOB_DIR, with any missing directories.",
	})
	add(ctx, server, t.submitJob, &sdk.Tool{
		Name:        "submit_job",
		Description: "Submit code that takes long, and return at once with its id. It runs on after this connection ends, and its output and files are kept.",
	})
	add(ctx, server, t.stopJob, &sdk.Tool{
		Name:        "stop_job",
		Description: "Stop a job or a live sandbox. Its files can still be read.",
	})
	add(ctx, server, t.jobStatus, &sdk.Tool{
		Name:        "job_status",
		Description: "Tell how a job or a live sandbox stands, perhaps after waiting for its end.",
		Annotations: reads,
	})
	add(ctx, server, t.listJobs, &sdk.Tool{
		Name:        "list_jobs",
		Description: "List the latest jobs and live sandboxes that these tools have made, newest first.",
		Annotations: reads,
	})
	add(ctx, server, t.readOutput, &sdk.Tool{
		Name:        "read_output",
		Description: "Read a piece of what a submitted job has written so far, with stdout and stderr together.",
		Annotations: reads,
	})
	add(ctx, server, t.listFiles, &sdk.Tool{
		Name:        "list_files",
		Description: "List a directory in the $JOB_DIR of a job or a live sandbox.",
		Annotations: reads,
	})
	add(ctx, server, t.readFile, &sdk.Tool{
		Name:        "read_file",
		Description: "Read a piece of a file in the $JOB_DIR of a job or a live sandbox.",
		Annotations: reads,
	})
}

// add registers a tool whose calls end with serving, and whose errors are short. The SDK derives its schemas from the
// two types, and refuses any argument that they lack.
func add[In, Out any](serving context.Context, server *sdk.Server, call func(context.Context, In) (Out, error), tool *sdk.Tool) {
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, input In) (*sdk.CallToolResult, Out, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopWatching := context.AfterFunc(serving, cancel)
		defer stopWatching()
		output, err := call(ctx, input)
		if refusal, ok := errors.AsType[*connect.Error](err); ok {
			err = errors.New(shorten(refusal.Message()))
		}
		return nil, output, err
	})
}
