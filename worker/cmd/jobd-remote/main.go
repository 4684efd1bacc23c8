// Command jobd-remote follows one job on another machine, or answers one query about such a machine. jobd and
// jobd-shim start it; it is not for running by hand.
package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/remote/docker"
	"github.com/jobd/jobd/worker/internal/remote/overssh"
	"github.com/jobd/jobd/worker/internal/remote/overwinrm"
	"github.com/jobd/jobd/worker/internal/target"
)

var runtimes = map[string]remote.Runtime{
	"ssh":    overssh.Runtime,
	"docker": docker.Runtime,
	"winrm":  overwinrm.Runtime,
}

func main() {
	var err error
	if slices.Equal(os.Args[1:], []string{target.QueryArg}) {
		err = remote.AnswerQuery(runtimes)
	} else {
		err = remote.Serve(runtimes)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobd-remote:", err)
		os.Exit(1)
	}
}
