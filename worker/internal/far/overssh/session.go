// Package overssh runs a job through an sshd. It gets a directory there:
//
//	job/ inputs/      the job's own, and those that it reads
//	keeper runner     the scripts that this package has, and which tell of the rest
//	1.N 2.N 1.end     the output, in segments, which are removed once they are read
//	in.N sent.N fed.N the input, in pieces; an empty one ends it
//	begun exit.CODE   empty files, since they appear whole and a listing shows them all
//
// Neither script has a terminal or a pipe to sshd, so both outlive the connection.
package overssh

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/far"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

var (
	//go:embed keeper.sh
	keeperScript string
	//go:embed runner.sh
	runnerScript string
)

type session struct {
	far.Job
	*link
	dir string // absolute; empty until it may exist
	watcher

	tasks sync.WaitGroup
	end   context.CancelFunc // of the tasks
}

// Open is a [far.Opener] for a target that is a [far.Host].
func Open(job far.Job) (far.Session, error) {
	var host far.Host
	err := json.Unmarshal(job.Target, &host)
	return &session{Job: job, link: newLink(host, job.LostAfter), end: func() {}}, err
}

func (s *session) path(name string) string { return path.Join(s.dir, name) }

func (s *session) Prepare(ctx context.Context) error {
	name := s.Name + "-" + strings.ToLower(rand.Text()[:10])
	if err := s.do(ctx, func(c *conn) error { return s.settle(c, name) }); err != nil {
		return fmt.Errorf("%s: %w", s.host.Address, err)
	}
	var lasting context.Context
	lasting, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.poked = make(chan struct{}, 1)
	s.tasks.Go(func() { s.watch(lasting) })
	if err := s.send(ctx); err != nil {
		return fmt.Errorf("its files could not be sent to %s: %w", s.host.Address, err)
	}
	return nil
}

// settle makes the directory, and starts its keeper before anything of the job's is in it.
func (s *session) settle(c *conn, name string) error {
	if _, err := c.identify(s.host.Want); err != nil {
		return err
	}
	base := shellescape.Quote(cmp.Or(s.host.Dir, ".jobd"))
	dir, err := c.run(fmt.Sprintf("umask 077; mkdir -p -- %s/%s && cd -- %[1]s/%[2]s && pwd", base, name))
	if err != nil {
		return fmt.Errorf("cannot make a directory in %s: %w", base, err)
	}
	if !path.IsAbs(dir) || path.Base(dir) != name { // it will be removed
		return fmt.Errorf("sh gave %.100q as the directory's path", dir)
	}
	s.dir = dir
	variables := fmt.Sprintf("dir=%s patience=%d\n", shellescape.Quote(dir), int(s.LostAfter.Seconds())+2)
	// A shell reads its script as it goes, so another try must leave a running one's alone.
	if _, err := c.Lstat(s.path("keeper.once")); err != nil {
		if err := cmp.Or(c.writeFile(s.path("keeper"), strings.NewReader(variables+keeperScript)), c.writeFile(s.path("runner"), strings.NewReader(s.runner()))); err != nil {
			return err
		}
	}
	output, session, err := c.shell("exec sh " + shellescape.Quote(s.path("keeper")))
	if err != nil {
		return err
	}
	defer session.Close()
	var last string
	for lines := bufio.NewScanner(io.LimitReader(output, maxAnswer)); lines.Scan(); last = lines.Text() {
		if lines.Text() == "kept" {
			return nil
		}
	}
	return fmt.Errorf("sh said %.200q", last)
}

func (s *session) runner() string {
	env := maps.Clone(s.Env)
	if len(s.Inputs) > 0 {
		env["JOB_INPUTS"] = s.path(far.InputsDir)
	}
	args := []string{"JOB_DIR=" + s.path(far.JobDir)} // from which on env takes no option
	for _, name := range slices.Sorted(maps.Keys(env)) {
		args = append(args, name+"="+env[name])
	}
	if strings.Contains(s.Program, "=") { // env would take it for a variable
		args = append(args, "/bin/sh", "-c", `exec "$0" "$@"`)
	}
	search := "$PATH"
	fed := "no"
	errorsTo := 5
	if own, set := env["PATH"]; set {
		search = shellescape.Quote(own)
	}
	if s.Stdin {
		fed = "yes"
	}
	if s.MergeStderr {
		errorsTo = 4
	}
	// Unset first, the script's variables are not exported even if the account's environment has them.
	return fmt.Sprintf("unset dir workdir program search fed errors linger rest place\ndir=%s workdir=%s program=%s search=%s fed=%s errors=%d linger=%d\nset -- %s\n%s",
		shellescape.Quote(s.dir), shellescape.Quote(cmp.Or(s.WorkDir, s.path(far.JobDir))), shellescape.Quote(s.Program), search, fed, errorsTo, s.Linger/lookPause,
		shellescape.QuoteCommand(slices.Concat(args, []string{s.Program}, s.Args)), runnerScript)
}

func (s *session) Start(ctx context.Context) error {
	var runner io.Closer
	// The script runs the job only once, however often it is started.
	err := s.do(ctx, func(c *conn) error {
		output, session, err := c.shell("exec sh " + shellescape.Quote(s.path("runner")))
		if err != nil {
			return err
		}
		runner = session
		ended := make(chan error, 1)
		go func() {
			_, err := io.Copy(io.Discard, output)
			ended <- err
		}()
		for s.poke(); ; {
			seen, changed := s.seen.Watch()
			if seen.has("runner.once") || seen.err != nil {
				return nil //nolint:nilerr // the caller looks at the listing too
			}
			select {
			case <-changed:
			case err := <-ended:
				if _, missing := c.Lstat(s.path("runner.once")); missing != nil {
					return cmp.Or(err, missing)
				}
				return nil
			}
		}
	})
	if runner != nil {
		defer runner.Close()
	}
	if err != nil {
		return err
	}
	seen, err := s.await(ctx, func(l listing) bool { return l.has("begun") || l.has("swept") })
	if err == nil && !seen.has("begun") {
		seen, err = s.list(ctx)
		if err == nil && !seen.has("begun") {
			return s.refusal(seen)
		}
	}
	return err
}

func (s *session) refusal(seen listing) *control.StartError {
	where := " on " + s.host.Address
	why := seen.suffix("refused.")
	switch why {
	case "unlisted":
		return &control.StartError{Fault: sandbox.NotFound, Message: s.Program + " is not in the job's PATH" + where}
	case "missing":
		return &control.StartError{Fault: sandbox.NotFound, Message: s.Program + " does not exist" + where}
	case "denied":
		return &control.StartError{Fault: sandbox.NotExecutable, Message: s.Program + " is not executable" + where}
	case "workdir":
		return &control.StartError{Message: "cannot enter " + s.WorkDir + where}
	}
	return &control.StartError{Message: "its shell ended early" + where}
}

// order opens the FIFO for reading too, so as not to wait for a keeper that is gone.
func (s *session) order(order string) string {
	return fmt.Sprintf("[ ! -p %s ] || echo %s 1<>%[1]s", shellescape.Quote(s.path("orders")), order)
}

func (s *session) Signal(ctx context.Context, kill bool) error {
	order := "terminate"
	if kill {
		order = "kill"
	}
	defer s.poke()
	// The job's end must not cut the connection, which the fetch goes on with.
	return s.do(context.WithoutCancel(ctx), func(c *conn) error {
		_, err := c.run(s.order(order))
		return err
	})
}

func (s *session) Intact(ctx context.Context) bool {
	seen, err := s.list(ctx)
	return err == nil && seen.has("swept")
}

func (s *session) Close() {
	defer s.tasks.Wait()
	defer s.close()
	defer s.end()
	if s.dir == "" || s.patience.Exhausted() { // its keeper does the same, once it misses us
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.LostAfter)
	defer cancel()
	_ = s.do(ctx, func(c *conn) error {
		dir := shellescape.Quote(s.dir)
		// It waits for the keeper, which has killed the job by the time that the directory is gone.
		_, err := c.run(fmt.Sprintf(`%s; n=0; while [ -p %s/orders ] && [ $n -lt 100 ]; do sleep 0.02 2>/dev/null || { sleep 1; n=$((n + 20)); }; n=$((n + 1)); done
			rm -rf %[2]s 2>/dev/null || { chmod -R u+rwx %[2]s; rm -rf %[2]s; }`, s.order("quit"), dir))
		return err
	})
}
