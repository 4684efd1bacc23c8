// Command jobc runs commands on a jobd server.
//
// Each subcommand is a struct whose tags give kong its flags, and whose Run method gets a [session]. Results go to
// stdout, and everything else goes through [notice] to stderr. Text from the server passes through [printable] before
// it reaches a terminal.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/jobd/jobd/client"
)

// ownFailure is the exit code for a failure that is jobc's or jobd's, and not the job's.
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
	Usage      usageCommand      `cmd:"" help:"Sum what jobs have used, by user, pool or label."`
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

// commands returns the subcommands of [cli] as kong's options. If one of them is named, it returns only that one:
// building the parser for all of them would take a fifth of a short run's time.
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
	debug.SetGCPercent(400) // jobc holds little memory, and a stream makes garbage fast
	err := execute(os.Args[1:])
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		notice("%s", describeError(err))
		os.Exit(ownFailure)
	}
}

// execute parses a command line, and runs its subcommand.
func execute(args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var flags globalFlags
	var paths pathMapper
	parser := newParser(args[0], &flags, &paths)
	if os.Getenv("COMP_LINE") != "" {
		printCompletions(parser, &flags.Connection)
	}

	command, err := parser.Parse(args)
	mistake, ok := errors.AsType[*kong.ParseError](err)
	inSubcommand := ok && mistake.Context.Selected() != nil && args[0][0] != '-'
	if inSubcommand {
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

const description = `jobc runs commands on a jobd server. An ID may be cut to its first 8 characters, and ID.INDEX is a member of an array.

Example:

  jobc run --memory 64M -- echo hello`

// newParser returns the parser of jobc's command line.
func newParser(firstArg string, flags *globalFlags, paths *pathMapper) *kong.Kong {
	// Only a subcommand that takes a session needs certificates.
	newSession := func() (*session, error) {
		c, bundle, err := flags.Connection.dial(outageNotifier())
		warnOfExpiry(bundle)
		return &session{Client: c, json: flags.JSON}, err
	}
	options := append(commands(firstArg),
		kong.Name("jobc"),
		kong.Description(description),
		kong.Vars{"version": version()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.NamedMapper("filename", paths),
		kong.BindFor(context.Background()),
		kong.Bind(&flags.Connection),
		kong.BindToProvider(newSession),
	)
	return kong.Must(flags, options...)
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
