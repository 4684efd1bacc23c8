package main

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/client"
	"github.com/jobd/jobd/client/internal/local"
)

// notice writes one line to stderr.
func notice(format string, args ...any) {
	line := "jobc: " + printable(fmt.Sprintf(format, args...))
	if cooked.Load() != nil && isTerminal(os.Stderr) {
		line = "\r\n" + line + "\r" // a raw terminal does not return by itself
	}
	besideBar(func() { fmt.Fprintln(os.Stderr, line) })
}

// outageNotifier returns a function that tells the user of an outage once, though each open call reports it.
func outageNotifier() func(error) {
	var lastReport atomic.Int64
	return func(err error) {
		now := time.Now().UnixNano()
		quietFor := time.Duration(now - lastReport.Swap(now))
		if quietFor > time.Second {
			notice("%s; trying again", errorText(err))
		}
	}
}

func errorText(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// describeError returns an error's text, with what to do about it in jobc.
func describeError(err error) string {
	text := errorText(err)
	_, onSocket := errors.AsType[*local.DialError](err)
	switch {
	case onSocket:
		return text + "; start it with jobd serve, or delete that socket if its server is gone for good; --socket " + personalWord + " uses a jobd of your own"
	case errors.Is(err, client.ErrUnreachable):
		return text + "; start it with jobd serve, or check --server-hostname and --server-port"
	case isNoSuchJob(err):
		return text + "; jobc list shows the jobs"
	default:
		return text
	}
}

// isNoSuchJob tells a job that was not found from a file, pool or user that was not.
func isNoSuchJob(err error) bool {
	coded, ok := errors.AsType[*connect.Error](err)
	return ok && coded.Meta().Get("Jobd-Not-Found") == "job"
}
