// Command jobc runs commands on a jobd server.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/alecthomas/kong"

	"github.com/jobd/jobd/client"
)

// ownFailure is the exit code for whatever is not a job's doing.
const ownFailure = 125

type cli struct {
	Run        runCommand        `cmd:"" help:"Run a command, show its output, and exit as it did."`
	Start      startCommand      `cmd:"" help:"Start a command, and print its id."`
	Status     statusCommand     `cmd:"" help:"Print how a job stands, in one line."`
	Stream     streamCommand     `cmd:"" aliases:"logs" help:"Replay a job's output, and follow it."`
	Attach     attachCommand     `cmd:"" help:"Return to a job that has a stdin or a terminal."`
	Exec       execCommand       `cmd:"" help:"Run a command inside a running job."`
	Stop       stopCommand       `cmd:"" help:"End a job."`
	Wait       waitCommand       `cmd:"" help:"Wait for jobs, and exit as the first unsuccessful one did."`
	Retry      retryCommand      `cmd:"" help:"Run jobs that have ended again, as new jobs."`
	Checkpoint checkpointCommand `cmd:"" help:"Save a running job's processes, and end it."`
	Restore    restoreCommand    `cmd:"" help:"Go on from a checkpoint, as a new job."`
	List       listCommand       `cmd:"" aliases:"ls" help:"List jobs, newest first."`
	Describe   describeCommand   `cmd:"" help:"Explain a job: outcome, command, times, usage and last lines."`
	Trace      traceCommand      `cmd:"" help:"Show the execs, exits and OOM kills of a job's processes."`
	Top        topCommand        `cmd:"" help:"Show what running jobs consume, live."`
	Dashboard  dashboardCommand  `cmd:"" help:"Open the dashboard in a browser, with no certificate to import."`
	Cp         cpCommand         `cmd:"" help:"Fetch files from a job's directory."`
	Rm         removeCommand     `cmd:"" help:"Delete jobs that have ended, with their output and files."`
	Info       infoCommand       `cmd:"" help:"Describe the server, its defaults, and what it cannot enforce."`
	Pool       poolCommand       `cmd:"" help:"List the pools or, as an admin, pause, resume and resize them."`
	Fleet      fleetCommand      `cmd:"" help:"Show the machines that pools create or, as an admin, retire one."`
	Node       nodeCommand       `cmd:"" help:"List a cluster's nodes or, as an admin, drain and remove them."`
	User       userCommand       `cmd:"" help:"Manage users, as an admin."`
	Login      loginCommand      `cmd:"" help:"Install a certificate bundle and its server's address, or renew the certificate."`
}

// commands returns those of cli as options: only the one that is named, if there is one, since to
// build the parser for all would be a fifth of a short run's time.
func commands(named string) (options []kong.Option) {
	for field := range reflect.TypeFor[cli]().Fields() {
		name := strings.ToLower(field.Name)
		option := kong.DynamicCommand(name, field.Tag.Get("help"), "", reflect.New(field.Type).Interface(), string(field.Tag))
		options = append(options, option)
		if name == named {
			return []kong.Option{option}
		}
	}
	return options
}

type globalFlags struct {
	Connection connection       `embed:"" group:"Connection"`
	JSON       bool             `help:"Print the API's own JSON, one message to a line."`
	Version    kong.VersionFlag `help:"Print the version."`
}

// session is what a command runs with.
type session struct {
	*client.Client
	json bool
}

// exitCode ends jobc quietly with that code.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func main() {
	debug.SetGCPercent(400) // it holds little, and a stream makes garbage fast
	err := execute(os.Args[1:])
	code, ok := errors.AsType[exitCode](err)
	if ok {
		os.Exit(int(code))
	} else if err != nil {
		notice("%s", describeError(err))
		os.Exit(ownFailure)
	}
}

func execute(args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var flags globalFlags
	var paths pathMapper
	parser := kong.Must(&flags, append(commands(args[0]), kong.Name("jobc"), kong.Vars{"version": version()}, kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Description("jobc runs commands on a jobd server. An ID may be cut to its first 8 characters, and ID.INDEX is a member of an array.\n\n"+
			"Example:\n\n  jobc run --memory 64M -- echo hello"),
		kong.BindFor(context.Background()), kong.Bind(&flags.Connection), kong.NamedMapper("filename", &paths),
		kong.BindToProvider(func() (*session, error) {
			c, bundle, err := flags.Connection.dial(outageNotifier())
			warnOfExpiry(bundle)
			return &session{c, flags.JSON}, err
		}))...)
	if os.Getenv("COMP_LINE") != "" {
		answerShell(parser, &flags.Connection)
	}
	command, err := parser.Parse(args)
	mistake, ok := errors.AsType[*kong.ParseError](err)
	if ok && mistake.Context.Selected() != nil && args[0][0] != '-' {
		return fmt.Errorf("%w (see jobc %s --help)", err, args[0])
	}
	if err != nil {
		return fmt.Errorf("%w (see jobc --help)", err)
	}
	if err := paths.checkText(args); err != nil {
		return err
	}
	return command.Run()
}

func errorText(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// describeError adds, to an error's text, what to do about it with jobc.
func describeError(err error) string {
	text := errorText(err)
	switch {
	case errors.Is(err, client.ErrUnreachable):
		return text + "; start it with jobd serve, or check --server-hostname and --server-port"
	case connect.CodeOf(err) == connect.CodeNotFound && strings.HasPrefix(text, "no such job"):
		return text + "; jobc list shows the jobs"
	default:
		return text
	}
}

// notice writes one line to stderr.
func notice(format string, args ...any) {
	line := "jobc: " + printable(fmt.Sprintf(format, args...))
	if cooked.Load() != nil && isTerminal(os.Stderr) {
		line = "\r\n" + line + "\r" // a raw terminal does not return by itself
	}
	besideBar(func() { fmt.Fprintln(os.Stderr, line) })
}

// outageNotifier tells of an outage once, though each open call meets it.
func outageNotifier() func(error) {
	var last atomic.Int64
	return func(err error) {
		if now := time.Now().UnixNano(); now-last.Swap(now) > int64(time.Second) {
			notice("%s; trying again", errorText(err))
		}
	}
}

// packaged is set by the linker, for a package.
var packaged string

func version() string {
	info, ok := debug.ReadBuildInfo()
	if ok && packaged == "" {
		return info.Main.Version
	}
	return packaged
}
