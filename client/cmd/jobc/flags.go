package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// jobFlags are the flags that jobc add, run and start share.
type jobFlags struct {
	Options jobOptions `embed:""`
	Key     nonEmpty   `group:"Queue" placeholder:"K" help:"Make no second job if one of yours has this key."`

	Input []string `group:"Input" type:"filename" placeholder:"PATH" help:"Upload a file or directory into $$JOB_DIR."`
	Stdin bool     `group:"Input" short:"i" help:"Give the job a stdin, which run and attach feed from their own."`
	TTY   bool     `group:"Input" short:"t" name:"tty" help:"Give the job a terminal. It implies -i."`

	Array arrayFlags `embed:"" group:"Arrays and sweeps (a member's {index}, {item} and {COLUMN} in its arguments stay text)"`
}

// jobOptions are those of them that jobc edit and jobc retry take too.
type jobOptions struct {
	Here    bool   `help:"Run as you, in this directory, with your variables, network and /tmp, and with no limits but those that you give."`
	AnyNode bool   `help:"With --here, let any of a cluster's nodes run it. They must share your account and directory."`
	Profile string `short:"p" predictor:"profile" placeholder:"NAME" help:"Take the flags that are saved as [profiles.NAME] in config.toml."`

	CPUs           *float64  `name:"cpus" group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"0.5" help:"Cores' worth of CPU time."`
	Memory         *size     `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"64M" help:"Memory, with no swap."`
	IO             *size     `name:"io" group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"10M" help:"Disk reads and writes, each, a second."`
	Pids           *int64    `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"N" help:"Processes and threads."`
	OutputLimit    *size     `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"1G" help:"How much of the latest output is kept."`
	OutputCap      size      `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"1M" help:"Keep only this much of the start of stdout, and of stderr."`
	Disk           *size     `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"10G" help:"What it may keep in $$JOB_DIR, /tmp and its image."`
	Timeout        duration  `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"5m" help:"How long it may run."`
	Grace          *duration `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"10s" help:"The time between SIGTERM and SIGKILL at the timeout; 0 kills at once."`
	CPUTime        duration  `name:"cpu-time" group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"2s" help:"The CPU time that all its processes may use together."`
	TimeoutWarning warning   `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"USR1@1m" help:"Send its main process a signal, this long before the timeout. all:USR1@1m reaches each process."`

	Name        string   `placeholder:"N" help:"A name for the job, which need not be unique."`
	Pool        string   `placeholder:"NAME" help:"The pool whose slots it takes (default: default)."`
	Env         []string `short:"e" sep:"none" placeholder:"K[=V]" help:"Set a variable, or pass on your own."`
	Workdir     string   `placeholder:"DIR" help:"Where on the server to run (default: the image's, else $$JOB_DIR, the job's own empty directory; with --here, this directory)."`
	RunAs       string   `placeholder:"ACCOUNT" help:"The Unix account to run as (default: the one in jobc info)."`
	Network     string   `placeholder:"none|bridge|host" help:"Only a loopback (the default), an address of its own, or the server's network."`
	Tmp         string   `placeholder:"private|host" help:"An empty /tmp of its own (the default), or the server's."`
	Files       string   `placeholder:"host|system" help:"All of the server's files that its account may use (the default), or only the system's programs and libraries."`
	MergeStderr bool     `help:"Send stderr to stdout, which keeps their exact order."`

	StdoutFile   string `group:"Output files (in $JOB_DIR or, with --here, anywhere; they take {number}, {array}, {index}, {attempt} and {node})" placeholder:"PATH" help:"Also write stdout to this file on the server."`
	StderrFile   string `group:"Output files (in $JOB_DIR or, with --here, anywhere; they take {number}, {array}, {index}, {attempt} and {node})" placeholder:"PATH" help:"Also write stderr to this one."`
	AppendOutput bool   `group:"Output files (in $JOB_DIR or, with --here, anywhere; they take {number}, {array}, {index}, {attempt} and {node})" help:"Keep what those files hold already."`

	Container containerFlags `embed:"" group:"Runtime, image and devices"`
	Queue     queueFlags     `embed:"" group:"Queue"`
	Secrets   secretFlags    `embed:"" group:"Secrets and notifications"`
	Notify    notifyFlags    `embed:"" group:"Secrets and notifications"`
	Members   memberFlags    `embed:"" group:"Arrays and sweeps (a member's {index}, {item} and {COLUMN} in its arguments stay text)"`
}

// request turns the flags and a command into a request. It leaves --input to [jobFlags.prepare].
func (f *jobFlags) request(s *session, command []string) (*jobv1.RunJobRequest, error) {
	request, err := f.Options.request(s)
	if err != nil {
		return nil, err
	}
	request.Program, request.Args, err = splitCommand(command)
	if err != nil {
		return nil, err
	}
	request.Key = string(f.Key)
	request.Stdin = f.Stdin || f.TTY
	if f.TTY {
		request.Terminal = terminalSize()
	}
	return request, f.Array.apply(request, f.Options.Members)
}

// request returns a request that has only the options.
func (f *jobOptions) request(s *session) (*jobv1.RunJobRequest, error) {
	env, badEnv := variables(f.Env)
	network, badNetwork := parseEnum("--network", f.Network, "NETWORK_", jobv1.Network_value, "none, bridge or host")
	tmp, badTmp := parseEnum("--tmp", f.Tmp, "TMP_", jobv1.Tmp_value, "private or host")
	files, badFiles := parseFiles(f.Files)
	request := &jobv1.RunJobRequest{
		Name:           f.Name,
		Pool:           f.Pool,
		Env:            env,
		Workdir:        f.Workdir,
		RunAs:          f.RunAs,
		Network:        jobv1.Network(network),
		Tmp:            jobv1.Tmp(tmp),
		Files:          files,
		MergeStderr:    f.MergeStderr,
		OutputCap:      int64(f.OutputCap),
		StdoutFile:     f.StdoutFile,
		StderrFile:     f.StderrFile,
		AppendOutput:   f.AppendOutput,
		Timeout:        f.Timeout.proto(),
		Grace:          f.Grace.ifGiven(),
		CpuTime:        f.CPUTime.proto(),
		TimeoutWarning: f.TimeoutWarning.message,
		Limits: &jobv1.Limits{
			Cpus:             f.CPUs,
			MemoryBytes:      (*int64)(f.Memory),
			IoBytesPerSecond: (*int64)(f.IO),
			Pids:             f.Pids,
			OutputBytes:      (*int64)(f.OutputLimit),
			DiskBytes:        (*int64)(f.Disk),
		},
	}
	f.Container.apply(request)
	f.Secrets.apply(request)
	var badNotify error
	request.Notify, request.NotifyOn, badNotify = f.Notify.wish()
	if err := cmp.Or(badEnv, badNetwork, badTmp, badFiles, badNotify, f.Queue.apply(request)); err != nil {
		return nil, err
	}
	switch {
	case f.Here:
		err := captureHere(request, s)
		request.Here.AnyNode = f.AnyNode
		return request, err
	case f.AnyNode:
		return nil, errors.New("--any-node goes with --here; any node may run other jobs already")
	}
	return request, nil
}

func parseFiles(word string) (jobv1.Files, error) {
	files, err := parseEnum("--files", word, "FILES_", jobv1.Files_value, "host or system")
	return jobv1.Files(files), err
}

// splitCommand gives no program if there are no words. It refuses an empty one, so that an unset
// shell variable does not run an image's own command.
func splitCommand(words []string) (program string, args []string, _ error) {
	words = withoutDashes(words)
	if len(words) == 0 {
		return "", nil, nil
	}
	if words[0] == "" {
		return "", nil, errors.New("the program's name is empty")
	}
	return words[0], words[1:], nil
}

// withoutDashes drops the -- that may stand before a command.
func withoutDashes(words []string) []string {
	if len(words) > 0 && words[0] == "--" {
		return words[1:]
	}
	return words
}

// variables reads the values of --env.
func variables(flags []string) (map[string]string, error) {
	env := map[string]string{}
	for _, variable := range flags {
		name, value, found := strings.Cut(variable, "=")
		if !found {
			value, found = os.LookupEnv(name)
			if !found {
				return nil, fmt.Errorf("--env %s passes on a variable that you have not set; write --env %[1]s=VALUE", name)
			}
		}
		env[name] = value
	}
	return env, nil
}

type queueFlags struct {
	Group        nonEmpty   `short:"g" predictor:"group" placeholder:"NAME" help:"Take turns with your other jobs in this group, one at a time until jobc parallel allows more."`
	Hold         bool       `help:"Keep it queued until jobc resume."`
	Priority     priority   `placeholder:"N" help:"From -1000 to 1000. Of your own jobs, higher goes first."`
	After        idList     `predictor:"job" placeholder:"ID" help:"Wait for these jobs to succeed."`
	AfterAny     idList     `predictor:"job" placeholder:"ID" help:"Wait for these jobs to end, in any way."`
	AfterFailure idList     `predictor:"job" placeholder:"ID" help:"Wait for these jobs to end without success."`
	AfterStart   idList     `predictor:"job" placeholder:"ID" help:"Wait for these jobs to start."`
	Singleton    bool       `help:"Wait for your earlier jobs with the same --name to end."`
	InputFrom    idList     `predictor:"job" placeholder:"ID" help:"Like --after, and offer their files, read-only, in $$JOB_INPUTS/ID."`
	Delay        duration   `placeholder:"10m" help:"Start no sooner than this from now."`
	At           futureTime `placeholder:"TIME" help:"Start no sooner than 18:30, 2030-01-31, '2030-01-31 18:30' or an RFC 3339 time."`
	Retries      int32      `placeholder:"N" help:"Repeat the job up to N times if it fails."`
	RetryDelay   *duration  `placeholder:"1s" help:"The pause before the first repeat. It doubles each time."`
	OnLost       string     `placeholder:"fail|rerun" help:"Whether a lost job fails (the default) or runs again."`
	RemoveAfter  duration   `placeholder:"1h" help:"Remove the job this long after it has ended, and keep no summary of it."`
	Require      labelSet   `placeholder:"K=V" help:"Run only on a node with this label, or with node=NAME on that one."`
	Label        labelSet   `placeholder:"K=V" help:"A label to find the job by."`
}

// apply copies the flags into a request.
func (f *queueFlags) apply(r *jobv1.RunJobRequest) error {
	onLost, err := parseEnum("--on-lost", f.OnLost, "ON_LOST_", jobv1.OnLost_value, "fail or rerun")
	r.Priority = int32(f.Priority)
	r.After = f.After
	r.AfterAny = f.AfterAny
	r.AfterFailure = f.AfterFailure
	r.AfterStart = f.AfterStart
	r.Singleton = f.Singleton
	r.InputFrom = f.InputFrom
	if f.At.at != nil && f.At.at.AsTime().Before(time.Now()) {
		notice("--at is %s, which has passed, so the job does not wait for it", formatTime(f.At.at))
	}
	r.Delay = f.Delay.proto()
	r.StartAt = f.At.at
	r.Retries = f.Retries
	r.OnLost = jobv1.OnLost(onLost)
	r.Labels = f.Label
	r.Require = f.Require
	r.Group = string(f.Group)
	r.Hold = f.Hold
	r.RetryDelay = f.RetryDelay.ifGiven()
	r.RemoveAfter = f.RemoveAfter.proto()
	return err
}
