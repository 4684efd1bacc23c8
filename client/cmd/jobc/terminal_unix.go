//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// resizes gives a value when the terminal's size has changed.
func resizes() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH)
	return signals
}
