// Package slurm answers to the commands of the Slurm workload manager, as a client of jobd's public API. jobc calls it
// when it is started under one of their names.
//
// A Slurm job is a job with here, its id is its number, a partition is a pool and an account is a label. The formats
// were learnt from Slurm's manual and by running it. Programs read both of a command's streams, so one that succeeds
// prints nothing on stderr unless that is a terminal.
package slurm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/term"

	"github.com/jobd/jobd/client"
	"github.com/jobd/jobd/client/internal/escape"
	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	// version is that of the Slurm whose behaviour this follows.
	version = "22.05.0"
	// clusterName is the name of the one cluster that there is.
	clusterName = "jobd"
)

// Host is what the commands need of jobc.
type Host interface {
	// Connect returns a client of the server that jobc's settings name.
	Connect() (*client.Client, error)
	// Capture gives a request this process's directory, variables and the like. It follows Connect.
	Capture(request *jobv1.RunJobRequest) error
	// Attach submits a job, joins this process's streams to it, and returns its exit code. It follows Connect.
	Attach(ctx context.Context, request *jobv1.RunJobRequest) (int, error)
}

// command is one of Slurm's.
type command struct {
	usage string
	flags options.Table
	// moreHelp, unless it is nil, returns what --help adds to the flags.
	moreHelp func() string
	// badUsage is the exit code for a flag that cannot be taken, if that is not 1.
	badUsage int
	run      func(context.Context, *call) error
}

var commands = map[string]command{
	"sbatch":   sbatch,
	"srun":     srun,
	"squeue":   squeue,
	"sacct":    sacct,
	"scancel":  scancel,
	"sinfo":    sinfo,
	"scontrol": scontrol,
	"sacctmgr": sacctmgr,
}

// Commands returns the names of the commands, in order.
func Commands() []string { return slices.Sorted(maps.Keys(commands)) }

// IsCommand reports whether a name is among them.
func IsCommand(name string) bool {
	_, exists := commands[name]
	return exists
}

// call is one run of a command.
type call struct {
	name string
	host Host
	// variables and flags are the flags from the environment, and from the command line.
	variables, flags options.Values
	operands         []string
	out              *bufio.Writer
	// failed is set once an error has been reported that did not end the command.
	failed bool
}

// given returns all the call's flags, in the order of their precedence.
func (c *call) given() options.Values { return slices.Concat(c.variables, c.flags) }

// report prints an error, and lets the command go on.
func (c *call) report(err error) {
	text := err.Error()
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		text = strings.Replace(text, coded.Error(), coded.Message(), 1)
	}
	fmt.Fprintf(os.Stderr, "%s: error: %s\n", c.name, escape.Printable(text))
	c.failed = true
}

// warn tells a person of something. A program is not told, since it would take the line for the command's answer.
func (c *call) warn(format string, args ...any) {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintf(os.Stderr, "%s: warning: %s\n", c.name, escape.Printable(fmt.Sprintf(format, args...)))
	}
}

// exitCode ends a command quietly with that code.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// badValue is the error for a flag whose value cannot be read.
type badValue struct {
	flag  string
	cause error
}

func (e badValue) Error() string {
	return fmt.Sprintf("Invalid --%s specification: %v", e.flag, e.cause)
}

// Main runs the command with a name, and returns its exit code.
func Main(ctx context.Context, name string, args []string, host Host) int {
	command := commands[name]
	c := &call{name: name, host: host, out: bufio.NewWriter(os.Stdout)}
	err := command.execute(ctx, c, args)
	err = errors.Join(err, c.out.Flush())
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if err != nil {
		c.report(err)
	}

	_, badFlag := errors.AsType[*options.Error](err)
	_, unreadable := errors.AsType[badValue](err)
	if badFlag {
		fmt.Fprintf(os.Stderr, "Try \"%s --help\" for more information\n", name)
	}
	switch {
	case badFlag || unreadable:
		return max(1, command.badUsage)
	case c.failed:
		return 1
	}
	return 0
}

func (command command) execute(ctx context.Context, c *call, args []string) (err error) {
	c.flags, c.operands, err = command.flags.Parse(args)
	switch {
	case err != nil:
		return err
	case c.flags.Has("help", "usage"):
		_, err := c.out.WriteString(command.help(c.name))
		return err
	case c.flags.Has("version"):
		_, err := fmt.Fprintln(c.out, "slurm", version)
		return err
	}
	c.variables, err = command.flags.FromEnvironment()
	if err != nil {
		return err
	}
	if err := checkClusters(c.given()); err != nil {
		return err
	}
	return command.run(ctx, c)
}

func (command command) help(name string) string {
	text := "Usage: " + name + " " + command.usage + "\n" + command.flags.Help()
	if command.moreHelp != nil {
		text += command.moreHelp()
	}
	return text
}

func checkClusters(flags options.Values) error {
	for _, name := range flags.List("clusters", "cluster") {
		if name != clusterName && name != "all" && name != "-1" {
			return fmt.Errorf("there is no cluster %.40q, only %s", name, clusterName)
		}
	}
	return nil
}

// refuseOperands is for a command that takes only flags.
func (c *call) refuseOperands() error {
	if len(c.operands) > 0 {
		return fmt.Errorf("unrecognized argument %.60q", c.operands[0])
	}
	return nil
}
