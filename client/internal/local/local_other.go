//go:build !linux

package local

import (
	"context"
	"errors"
	"os"
	"syscall"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var errNotLinux = errors.New("jobd runs only on Linux; get a bundle from a server (jobd certs issue), then run jobc login DIR")

// Dial fails, since no server can run here.
func Dial(context.Context, string) (*Conn, error) { return nil, errNotLinux }

func captureProcess(*jobv1.Here)     {}
func detached() *syscall.SysProcAttr { return nil }
func lockExclusively(*os.File) error { return errNotLinux }
func isOwn(os.FileInfo) bool         { return true }
func terminate(int) error            { return errNotLinux }
