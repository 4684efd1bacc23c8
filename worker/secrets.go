package worker

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Secrets are values that the worker gives a job, writes to no disk, and repeats in no error.
//
// An attempt that has any keeps no arguments in its trace, cannot be checkpointed, and takes no remote runtime. What the
// job itself prints or writes is stored as usual.
type Secrets struct {
	// Env has variables, under the rules of [Spec.Env], which must have none of the same names.
	Env map[string]string
	// Files has the contents of the read-only files in $JOB_SECRETS, by name. They are in memory until the attempt ends.
	Files map[string][]byte
}

// maxSecretFiles is the most that an attempt's secret files may hold together, since no limit of the job's counts them.
const maxSecretFiles = 4 << 20

var validSecretFile = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

func (s Secrets) empty() bool { return len(s.Env)+len(s.Files) == 0 }

// size returns how much of execve's room the variables take.
func (s Secrets) size() (bytes int) {
	for name, value := range s.Env {
		bytes += len(name) + len("=") + len(value) + stringOverhead
	}
	return bytes
}

// validateSecrets returns the first mistake in a spec's secrets, or in what goes with them.
func (s *Spec) validateSecrets() error {
	if !s.Secrets.empty() && s.Restore != (ID{}) {
		return errors.New("a job that goes on from a checkpoint can be given no secrets")
	}
	for name, value := range s.Secrets.Env {
		if err := s.validateSecretVariable(name, value); err != nil {
			return err
		}
	}
	total := 0
	for name, content := range s.Secrets.Files {
		if !validSecretFile.MatchString(name) {
			return fmt.Errorf("the secret file %.100q needs a plain name", name)
		}
		total += len(content)
	}
	if total > maxSecretFiles {
		return errors.New("its secret files are larger than the limit of 4 MiB")
	}
	return nil
}

// validateSecretVariable stands in for [validateStrings], whose errors quote the value.
func (s *Spec) validateSecretVariable(name, value string) error {
	if err := validateEnvName(name); err != nil {
		return err
	}
	variable := name + "=" + value
	_, clashes := s.Env[name]
	switch {
	case clashes:
		return fmt.Errorf("the variable %.100q is given both by --env and by --secret; leave one out", name)
	case len(variable) > maxString:
		return fmt.Errorf("the secret variable %.100q is longer than the limit of 128 KiB", name)
	case strings.ContainsRune(variable, 0) || !utf8.ValidString(variable):
		return fmt.Errorf("the secret variable %.100q contains a NUL byte or is not UTF-8", name)
	}
	return nil
}

// removeSecretLinks deletes the links into a shim's memory, which could lead to another process once its pid is reused.
func removeSecretLinks(a *Attempt) error {
	if !a.manifest.HasSecrets {
		return nil
	}
	return RemoveDir(filepath.Join(a.home, secretsName))
}
