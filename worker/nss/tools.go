package nss

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	// toolTimeout bounds the wait for a directory server.
	toolTimeout = 10 * time.Second
	// getentNotFound is getent's exit code for a key that no source has.
	getentNotFound = 2
)

// onlyInFiles reports whether /etc/nsswitch.conf names no source for a database but its file in /etc.
func onlyInFiles(database string) bool {
	config, _ := os.ReadFile("/etc/nsswitch.conf") // without it, there are only the files
	for line := range strings.Lines(string(config)) {
		line, _, _ = strings.Cut(line, "#")
		name, sources, _ := strings.Cut(line, ":")
		if strings.TrimSpace(name) == database {
			return slices.Equal(strings.Fields(sources), []string{"files"})
		}
	}
	return true
}

// getent returns the fields of an entry that the database's file lacks.
func getent(database, key string) ([]string, error) {
	if key == "" || strings.ContainsRune(key, 0) || onlyInFiles(database) {
		return nil, ErrUnknown
	}
	output, err := run("getent", "--", database, key)
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case exited && exit.ExitCode() == getentNotFound:
		return nil, ErrUnknown
	case err != nil:
		return nil, fmt.Errorf("%w: getent: %w", ErrUnavailable, err)
	}
	entry, _, _ := strings.Cut(output, "\n")
	return strings.Split(entry, ":"), nil
}

func run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).Output()
	return string(output), err
}
