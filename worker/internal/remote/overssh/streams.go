package overssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// exit returns how the job ended, from the final listing.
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
	case code > 255, code > 128 && l.sizes["said"] > 0: // for a signal ksh adds 256 and yash 384, and other shells print a line
		return control.Exit{Code: 128 + code%128, Signal: code % 128}, nil
	}
	return control.Exit{Code: code}, nil
}

// copy reads a stream's segments in turn, and removes each once it is read.
func (s *session) copy(ctx context.Context, prefix string, to io.Writer) error {
	var (
		number     int           // of the segment that is being read
		offset     int64         // within it
		afterSweep int64         // the bytes read since the job's processes were killed
		idle       time.Duration // the time spent waiting since then
	)
	buffer := make([]byte, piece)
	for idle < straggle && afterSweep < mostSpool {
		seen, changed := s.seen.Watch()
		if seen.err != nil {
			return seen.err
		}
		name := prefix + strconv.Itoa(number)
		hasNext := seen.has(prefix + strconv.Itoa(number+1))
		complete := hasNext || seen.has(prefix+"end")
		unread := max(0, seen.sizes[name]-offset)
		if !complete && unread == 0 {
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

		// SFTP splits a large read into many requests, so ask for little more than there is.
		want := buffer[:min(piece, unread+16<<10)]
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

		atEnd := complete && n < len(want)
		if !atEnd {
			continue
		}
		if !hasNext && offset < segment {
			return nil
		}
		number++
		offset = 0
		if err := s.remove(ctx, name); err != nil {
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
		if closed := file.Close(); errors.Is(err, io.EOF) { // a lost connection also gives EOF, but then the close fails
			return closed
		}
		return err
	})
	return n, err
}

// feed sends the job's input in numbered pieces, of which an empty one is the last. At most two wait there.
func (s *session) feed(ctx context.Context) {
	defer s.In.Close()
	buffer := make([]byte, piece)
	for number := 0; ; number++ {
		hasRoom := func(l listing) bool {
			taken := l.has("fed."+strconv.Itoa(number-2)) || l.has("fed."+strconv.Itoa(number-1))
			return number < 2 || taken || l.has("deaf")
		}
		seen, err := s.await(ctx, hasRoom)
		if err != nil || seen.has("deaf") {
			return
		}
		n, _ := s.In.Read(buffer) // any error ends the input
		if err := s.sendPiece(ctx, number, buffer[:n]); err != nil {
			s.publish(listing{err: fmt.Errorf("its input could not be sent: %w", err)})
			return
		}
		s.poke()
		if n == 0 {
			return
		}
	}
}

// sendPiece writes a piece of input, and then the empty file which says that the piece is whole.
func (s *session) sendPiece(ctx context.Context, number int, data []byte) error {
	suffix := strconv.Itoa(number)
	written := false // once it is, the job may be reading it, so a second try leaves it alone
	return s.do(ctx, func(c *conn) error {
		if !written {
			if err := c.writeFile(s.path("in."+suffix), bytes.NewReader(data)); err != nil {
				return err
			}
			written = true
		}
		return c.writeFile(s.path("sent."+suffix), new(bytes.Reader))
	})
}
