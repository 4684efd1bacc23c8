package remote

import (
	"context"

	"github.com/jobd/jobd/worker"
)

// WinRM returns the runtime "winrm", which is experimental: it is untried on Windows. The host needs WinRM
// with Negotiate, and Windows PowerShell 5.1. A job runs as the account that logs in, with that one's
// environment and under no limit. A stop kills it at once.
func WinRM(host Host, terms Terms) worker.Runtime {
	return newRuntime("winrm", worker.Capabilities{}, terms, host.with(terms))
}

// ReadFileByWinRM returns a host's file of up to 1 MiB.
func ReadFileByWinRM(ctx context.Context, host Host, path string) ([]byte, error) {
	return readFile(ctx, "winrm", host, path)
}
