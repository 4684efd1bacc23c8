package main

import (
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// cooked holds the earlier settings of stdin's terminal while that is raw.
var cooked atomic.Pointer[term.State]

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// terminalSize returns that of jobc's terminal, or 24 by 80 if it has none.
func terminalSize() *jobv1.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		columns, rows, err := term.GetSize(int(file.Fd()))
		if err == nil && columns > 0 && rows > 0 {
			return &jobv1.TerminalSize{Rows: uint32(rows), Columns: uint32(columns)}
		}
	}
	return &jobv1.TerminalSize{Rows: 24, Columns: 80}
}

// makeRaw has stdin's terminal pass on each key as it is. SIGHUP, SIGQUIT and the signals given
// then restore it before they end jobc.
func makeRaw(endOn ...os.Signal) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, append(endOn, syscall.SIGHUP, syscall.SIGQUIT)...)
	state, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return fmt.Errorf("cannot put the terminal in raw mode: %w", err)
	}
	cooked.Store(state)
	go func() {
		number, _ := (<-signals).(syscall.Signal)
		restoreTerminal()
		os.Exit(128 + int(number))
	}()
	return nil
}

// restoreTerminal undoes makeRaw, if that is in force. Each caller does the work, since each may
// be about to exit.
func restoreTerminal() {
	if state := cooked.Load(); state != nil {
		_ = term.Restore(int(os.Stdin.Fd()), state) // it fails only once the terminal is gone
		cooked.Store(nil)
	}
}
