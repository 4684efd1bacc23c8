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
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/target"
)

var (
	//go:embed keeper.sh
	keeperScript string
	//go:embed runner.sh
	runnerScript string
)

// session is one job, reached through an sshd.
type session struct {
	remote.Job
	*link
	dir string // absolute; empty until it may exist
	watcher

	tasks sync.WaitGroup
	end   context.CancelFunc // of the tasks
}

func open(job remote.Job) (remote.Session, error) {
	var host target.Host
	err := json.Unmarshal(job.Target, &host)
	return &session{Job: job, link: newLink(host, job.LostAfter), end: func() {}}, err
}

func (s *session) path(name string) string { return path.Join(s.dir, name) }

// remove deletes a file of the job's directory. The file may be gone already, since a try whose answer was lost with
// the link is repeated.
func (s *session) remove(ctx context.Context, name string) error {
	err := s.do(ctx, func(c *conn) error { return c.Remove(s.path(name)) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *session) Prepare(ctx context.Context) error {
	name := s.Name + "-" + strings.ToLower(rand.Text()[:10])
	if err := s.do(ctx, func(c *conn) error { return s.makeDir(c, name) }); err != nil {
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

// makeDir makes the job's directory, and starts its keeper before anything of the job's is in it.
func (s *session) makeDir(c *conn, name string) error {
	if _, err := c.identify(s.host.Want); err != nil {
		return err
	}
	base := shellescape.Quote(cmp.Or(s.host.Dir, ".jobd"))
	dir, err := c.run(fmt.Sprintf("umask 077; mkdir -p -- %s/%s && cd -- %[1]s/%[2]s && pwd", base, name))
	if err != nil {
		return fmt.Errorf("cannot make a directory in %s: %w", base, err)
	}
	if !path.IsAbs(dir) || path.Base(dir) != name { // it will be removed, so it must be the right one
		return fmt.Errorf("sh gave %.100q as the directory's path", dir)
	}
	s.dir = dir

	// A shell reads its script as it goes, so a second try must not rewrite the script of a keeper that is running.
	if _, err := c.Lstat(s.path("keeper.once")); err != nil {
		variables := fmt.Sprintf("dir=%s lost_after=%d\n", shellescape.Quote(dir), int(s.LostAfter.Seconds())+2)
		if err := c.writeFile(s.path("keeper"), strings.NewReader(variables+keeperScript)); err != nil {
			return err
		}
		if err := c.writeFile(s.path("runner"), strings.NewReader(s.runner())); err != nil {
			return err
		}
	}
	return startKeeper(c, s.path("keeper"))
}

// startKeeper runs the script, and waits until it says that it has taken charge of the directory.
func startKeeper(c *conn, script string) error {
	output, session, err := c.shell("exec sh " + shellescape.Quote(script))
	if err != nil {
		return err
	}
	defer session.Close()
	var last string
	lines := bufio.NewScanner(io.LimitReader(output, maxAnswer))
	for lines.Scan() {
		last = lines.Text()
		if last == "kept" {
			return nil
		}
	}
	return fmt.Errorf("sh said %.200q", last)
}

// runner returns runner.sh, with the variables that describe this job before it.
func (s *session) runner() string {
	env := maps.Clone(s.Env)
	if len(s.Inputs) > 0 {
		env["JOB_INPUTS"] = s.path(remote.InputsDir)
	}
	args := []string{"JOB_DIR=" + s.path(remote.JobDir)} // after its first variable, env takes no more options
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
		shellescape.Quote(s.dir), shellescape.Quote(cmp.Or(s.WorkDir, s.path(remote.JobDir))), shellescape.Quote(s.Program), search, fed, errorsTo, s.Linger/lookPause,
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
		s.poke()
		for {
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

// refusal says why the runner did not start the job.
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

// order returns a command that gives the keeper an order. It opens the FIFO for reading too, so as not to wait for a
// keeper that is gone.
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
	if s.dir == "" || s.retrier.Exhausted() { // its keeper does the same, once it misses us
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
