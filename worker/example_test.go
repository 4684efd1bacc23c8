package worker_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/jobd/jobd/worker"
)

// This needs jobd-shim beside the program or on PATH. Limits need root, or a delegated cgroup.
func Example() {
	if err := runOne(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// hello, world
	// stopped exited 3
}

func runOne(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "jobs")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	w, err := worker.New(worker.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer w.Close()

	spec := worker.Spec{Program: "sh", Args: []string{"-c", "echo hello, $WHO; exit 3"}, Env: map[string]string{"WHO": "world"}}
	if w.Host().MemoryLimit == nil {
		spec.Limits.MemoryBytes = 64 << 20
	}
	attempt, err := w.Start(spec)
	if err != nil {
		return err
	}

	output, err := attempt.Output(ctx, worker.OutputOptions{})
	if err != nil {
		return err
	}
	defer output.Close()
	if _, err := io.Copy(os.Stdout, output); err != nil {
		return err
	}

	status, err := attempt.Wait(ctx)
	if err != nil {
		return err
	}
	if status.ExitCode == nil {
		return fmt.Errorf("%v: %s", status.Reason, status.Message)
	}
	fmt.Println(status.State, status.Reason, *status.ExitCode)
	return nil
}
