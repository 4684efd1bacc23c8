// Command jobd-remote follows one job on another machine. jobd-shim starts it; it is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/jobd/jobd/worker/internal/far"
	"github.com/jobd/jobd/worker/internal/far/docker"
	"github.com/jobd/jobd/worker/internal/far/overssh"
	"github.com/jobd/jobd/worker/internal/far/overwinrm"
)

func main() {
	if err := far.Serve(map[string]far.Opener{
		"ssh":    overssh.Open,
		"docker": docker.Open,
		"winrm":  overwinrm.Open,
	}); err != nil {
		fmt.Fprintln(os.Stderr, "jobd-remote:", err)
		os.Exit(1)
	}
}
