package overssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	piece = 1 << 20
	// segment is the size from which the keeper begins another.
	segment = 4 << 20
	// A process that has escaped the sweep may hold the job's pipe. Its output is then cut off, once the
	// reader has had nothing to read for straggle in all, or has read more than the job can have left.
	straggle  = 5 * time.Second
	mostSpool = 128 << 20
)

func (s *session) Wait(ctx context.Context, ended func()) (control.Exit, error) {
	if s.Stdin {
		go s.feed(context.WithoutCancel(ctx)) // it ends with the watcher, or the process
	}
	copied := make(chan error, 2)
	go func() { copied <- s.copy(ctx, "1.", s.Out) }()
	go func() { copied <- s.copy(ctx, "2.", s.Err) }()
	if _, err := s.await(ctx, func(l listing) bool { return l.has("swept") }); err != nil {
		return control.Exit{}, err
	}
	ended()
	s.poke()
	if err := cmp.Or(<-copied, <-copied); err != nil {
		return control.Exit{}, err
	}
	final, err := s.list(ctx)
	if err != nil {
		return control.Exit{}, err
	}
	exit, err := final.exit()
	if err != nil {
		return exit, err
	}
	exit.Leftovers, err = s.readLeftovers(ctx, final)
	return exit, err
}

func (l listing) exit() (control.Exit, error) {
	text := l.suffix("exit.")
	code, err := strconv.Atoi(text)
	switch {
	case l.has("torn"):
		return control.Exit{}, errors.New("the other machine's disk refused some of its output")
	case err != nil && l.has("killed"):
		return control.NewExit(unix.WaitStatus(unix.SIGKILL)), nil
	case err != nil:
		return control.Exit{}, errors.New("the shell that ran it on the other machine was killed")
	case code > 255 || code > 128 && l.sizes["said"] > 0: // ksh adds 256, and yash 384
		return control.Exit{Code: 128 + code%128, Signal: code % 128}, nil
	}
	return control.Exit{Code: code}, nil
}

// copy reads a stream's segments in turn.
func (s *session) copy(ctx context.Context, prefix string, to io.Writer) error {
	var offset, afterSweep int64
	var idle time.Duration
	for number, buffer := 0, make([]byte, piece); idle < straggle && afterSweep < mostSpool; {
		name := prefix + strconv.Itoa(number)
		next := prefix + strconv.Itoa(number+1)
		seen, changed := s.seen.Watch()
		if seen.err != nil {
			return seen.err
		}
		more := seen.has(next)
		whole := seen.has(next) || seen.has(prefix+"end")
		if !whole && seen.sizes[name] <= offset {
			began := time.Now()
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
			if seen.has("swept") {
				idle += min(time.Since(began), lastPause)
			}
			continue
		}
		// A request for much more than there is would be many.
		want := buffer[:min(piece, max(0, seen.sizes[name]-offset)+16<<10)]
		n, err := s.readAt(ctx, name, want, offset)
		if err != nil {
			return fmt.Errorf("its output could not be read: %w", err)
		}
		if _, err := to.Write(want[:n]); err != nil {
			return err
		}
		offset += int64(n)
		if seen.has("swept") {
			afterSweep += int64(n)
		}
		s.poke()
		if !whole || n == len(want) {
			continue
		}
		if !more && offset < segment {
			return nil
		}
		number = number + 1
		offset = 0
		err = s.do(ctx, func(c *conn) error { return c.Remove(s.path(name)) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *session) readAt(ctx context.Context, name string, into []byte, offset int64) (n int, _ error) {
	err := s.do(ctx, func(c *conn) error {
		file, err := c.Open(s.path(name))
		if err != nil {
			return err
		}
		n, err = file.ReadAt(into, offset)
		if closed := file.Close(); errors.Is(err, io.EOF) { // which a lost connection also gives
			return closed
		}
		return err
	})
	return n, err
}

// feed keeps at most two pieces waiting there. To write one again does no harm.
func (s *session) feed(ctx context.Context) {
	defer s.In.Close()
	buffer := make([]byte, piece)
	for number, n := 0, 1; n > 0; number++ {
		seen, err := s.await(ctx, func(l listing) bool {
			return number < 2 || l.has("deaf") || l.has("fed."+strconv.Itoa(number-2)) || l.has("fed."+strconv.Itoa(number-1))
		})
		if err != nil || seen.has("deaf") {
			return
		}
		n, _ = s.In.Read(buffer)
		suffix := strconv.Itoa(number)
		written := false
		if err := s.do(ctx, func(c *conn) error {
			if !written {
				if err := c.writeFile(s.path("in."+suffix), bytes.NewReader(buffer[:n])); err != nil {
					return err
				}
			}
			written = true
			return c.writeFile(s.path("sent."+suffix), new(bytes.Reader))
		}); err != nil {
			s.publish(listing{err: fmt.Errorf("its input could not be sent: %w", err)})
			return
		}
		s.poke()
	}
}
