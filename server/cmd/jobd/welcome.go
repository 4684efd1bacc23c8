package main

import (
	"fmt"
	"io"
	"net"
	"os"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/server/internal/pki"
)

// printWelcome tells, at the first start, how to connect.
func printWelcome(w io.Writer, stateDir, address string, local *socket) {
	if local != nil {
		printLocalWelcome(w, local.path)
	}
	if host, port, _ := net.SplitHostPort(address); net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort("localhost", port)
	}
	dir := shellescape.Quote(string(pki.In(stateDir)))
	fmt.Fprintf(w, "jobd made its certificates in %s. To connect as %s:\n\n", dir, pki.Admin)
	user := os.Getenv("SUDO_USER")
	if user != "" && user != "root" && os.Geteuid() == 0 {
		self, _ := os.Executable()
		fmt.Fprintf(w, "  sudo %s certs issue %s --state-dir %s --out ~/jobd-admin\n", shellescape.Quote(self), pki.Admin, shellescape.Quote(stateDir))
		dir = "~/jobd-admin"
	}
	fmt.Fprintf(w, `  jobc login %[1]s
  jobc run -- echo hello

or:

  curl --cacert %[1]s/ca.crt --cert %[1]s/client.crt --key %[1]s/client.key \
    -H 'Content-Type: application/json' -d '{"program": "echo", "args": ["hello"]}' \
    https://%[2]s/job.v1.JobService/RunJob

`, dir, address)
}

func printLocalWelcome(w io.Writer, socket string) {
	who := "This account"
	if os.Geteuid() == 0 {
		who = "Root, and the members of the local groups,"
	}
	if account := sudoAccount(); account != "" {
		who = "Root, " + account + ", and the members of the local groups"
	}
	command := "jobc add 'echo hello'"
	if socket != systemSocket {
		command = "jobc --socket " + shellescape.Quote(socket) + " add 'echo hello'"
	}
	fmt.Fprintf(w, "%s can use jobd on this machine with no certificate:\n\n  %s\n\n", who, command)
}
