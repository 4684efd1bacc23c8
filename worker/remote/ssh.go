package remote

import (
	"context"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/target"
)

// SSH returns the runtime "ssh". The host needs only an sshd with SFTP, and a POSIX sh and utilities.
// A job runs as the account that logs in, with that one's environment and under no limit.
func SSH(host Host, terms Terms) worker.Runtime {
	return newRuntime("ssh", worker.Capabilities{}, terms, host.with(terms))
}

// ScanHostKey returns a key that the SSH server at an address shows, for [Host.HostKeys]. Nothing vouches for it.
func ScanHostKey(ctx context.Context, address string) (string, error) {
	key, err := target.Ask(ctx, target.Query{Runtime: "ssh", Question: target.HostKey}, target.Host{Address: address})
	return string(key), err
}

// ReadFileBySSH returns a host's file of up to 1 MiB.
func ReadFileBySSH(ctx context.Context, host Host, path string) ([]byte, error) {
	return readFile(ctx, "ssh", host, path)
}
