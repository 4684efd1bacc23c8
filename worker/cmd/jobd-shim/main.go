// Command jobd-shim supervises one job. jobd starts it; it is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/jobd/jobd/worker/internal/shim"
)

func main() {
	var err error
	if len(os.Args) == 3 && os.Args[1] == "probe" {
		err = shim.Probe(os.Args[2])
	} else {
		err = shim.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobd-shim:", err)
		os.Exit(1)
	}
}
