//go:build !unix

package main

import (
	"time"

	"google.golang.org/protobuf/proto"
)

// resizes gives a value when the terminal's size has changed. No signal tells of that here.
func resizes() <-chan struct{} {
	changes, last := make(chan struct{}), terminalSize()
	go func() {
		for range time.Tick(250 * time.Millisecond) {
			if size := terminalSize(); !proto.Equal(size, last) {
				last = size
				changes <- struct{}{}
			}
		}
	}()
	return changes
}
