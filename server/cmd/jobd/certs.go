package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/pki"
)

type certsCommand struct {
	StateDir string       `placeholder:"DIR" help:"The server's state directory."`
	Issue    issueCommand `cmd:"" help:"Make a user's bundle: ca.crt, client.crt, client.key and the server's address."`
}

func (c *certsCommand) dir(source config.Source) (pki.Dir, error) {
	source.Flags.StateDir = c.StateDir
	settings, err := source.Load()
	if err != nil {
		return "", err
	}
	return pki.In(settings.StateDir), nil
}

type issueCommand struct {
	Name     string        `arg:"" help:"The user's name."`
	Out      string        `required:"" env:"-" placeholder:"DIR" help:"Where to write it."`
	Address  string        `env:"-" placeholder:"HOST:PORT" help:"How the user reaches the server (default: where it last listened)."`
	ValidFor time.Duration `env:"-" placeholder:"DURATION" help:"How long it lasts, such as 720h (default: two years)."`
}

func (issueCommand) Help() string {
	return "Example:\n\n  sudo jobd certs issue admin --out ~/jobd-admin"
}

func (c *issueCommand) Run(parent *certsCommand, source config.Source) error {
	dir, err := parent.dir(source)
	if err != nil {
		return err
	}
	if c.ValidFor == 0 {
		c.ValidFor = pki.Lifetime
	}
	bundle, err := dir.Issue(c.Name, c.ValidFor)
	if err != nil {
		return err
	}
	if c.Address != "" {
		if _, _, err := net.SplitHostPort(c.Address); err != nil {
			return fmt.Errorf("--address must be HOST:PORT: %w", err)
		}
		bundle.Address = c.Address
	}
	_, before := os.Lstat(c.Out)
	if err := bundle.Save(c.Out); err != nil {
		return err
	}
	if err := handToSudoUser(c.Out, errors.Is(before, fs.ErrNotExist)); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Wrote the bundle. Its user installs it with: jobc login %s\n", shellescape.Quote(c.Out))
	return nil
}

// handToSudoUser lets whoever ran sudo read the bundle that they asked for.
func handToSudoUser(path string, isNew bool) error {
	uid, badUID := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, badGID := strconv.Atoi(os.Getenv("SUDO_GID"))
	if badUID != nil || badGID != nil || os.Geteuid() != 0 {
		return nil // not under sudo
	}
	dir, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	names := []string{"ca.crt", "client.crt", "client.key", "address"}
	if isNew {
		names = append(names, ".")
	}
	for _, name := range names {
		err = errors.Join(err, dir.Lchown(name, uid, gid))
	}
	return err
}
