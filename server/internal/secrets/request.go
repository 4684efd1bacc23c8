package secrets

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

const (
	maxPerJob       = 64
	maxVariableName = 256
)

// CheckRequest refuses a request that names its secrets wrongly, or names one that its owner lacks. It needs no key.
// The worker holds the variables' names to the rules for all variables.
func (v *Vault) CheckRequest(owner string, request *jobv1.RunJobRequest) error {
	if !job.HasSecrets(request) {
		return nil
	}
	if len(request.GetSecrets())+len(request.GetSecretFiles()) > maxPerJob {
		return policy.Invalid("the job has more secrets than the limit of %d", maxPerJob)
	}
	read := v.db.Read()
	stored := store.Column[string](read, `SELECT name FROM secrets WHERE owner = $1`, owner)
	if err := read.Err(); err != nil {
		return err
	}
	for _, name := range request.GetSecretFiles() {
		if err := checkStored(name, stored); err != nil {
			return err
		}
	}
	return checkVariables(request.GetSecrets(), stored)
}

func checkStored(name string, stored []string) error {
	if !validName.MatchString(name) {
		return errBadName
	}
	if !slices.Contains(stored, name) {
		return notStored(name)
	}
	return nil
}

func notStored(name string) error {
	return fmt.Errorf("%w: %s; the job's owner stores it with jobc secret set %[2]s", ErrNotFound, name)
}

func checkVariables(entries, stored []string) error {
	sources := map[string]string{} // by variable
	for _, entry := range entries {
		variable, name := job.SplitSecret(entry)
		err := checkStored(name, stored)
		earlier, isRepeated := sources[variable]
		switch {
		case err != nil && name != entry: // what follows the = may be a value, as it is for --env
			return fmt.Errorf("%w for the variable %.100q: after the = comes the name of one that jobc secret list shows", ErrNotFound, variable)
		case err != nil:
			return err
		case len(variable) > maxVariableName:
			return policy.Invalid("the name of the variable %.40q... is longer than the limit of %d bytes", variable, maxVariableName)
		case isRepeated && earlier != name:
			return policy.Invalid("the variable %.100q is given two secrets, %s and %s; leave one out", variable, earlier, name)
		}
		sources[variable] = name
	}
	return nil
}

// Open returns the secrets that a request names, with the values that they have now.
func (v *Vault) Open(owner string, request *jobv1.RunJobRequest) (worker.Secrets, error) {
	opened := worker.Secrets{Env: map[string]string{}, Files: map[string][]byte{}}
	for _, entry := range request.GetSecrets() {
		variable, name := job.SplitSecret(entry)
		value, err := v.value(secretID{owner: owner, name: name})
		if err != nil {
			return worker.Secrets{}, err
		}
		if bytes.ContainsRune(value, 0) || !utf8.Valid(value) {
			return worker.Secrets{}, fmt.Errorf("%w %s as a variable, since it has a NUL byte or is not UTF-8; --secret-file gives it as a file", ErrUnusable, name)
		}
		opened.Env[variable] = string(withoutLineEnd(value))
	}
	for _, name := range request.GetSecretFiles() {
		value, err := v.value(secretID{owner: owner, name: name})
		if err != nil {
			return worker.Secrets{}, err
		}
		opened.Files[name] = value
	}
	return opened, nil
}

// withoutLineEnd drops one \n or \r\n from the end, such as echo or an editor adds.
func withoutLineEnd(value []byte) []byte {
	line, hasEnd := bytes.CutSuffix(value, []byte("\n"))
	if !hasEnd {
		return value
	}
	return bytes.TrimSuffix(line, []byte("\r"))
}

// value decrypts a secret. A rekey may drop a key between the reads of the row and of the file, so a key counts as
// missing only if the row still has it afterwards.
func (v *Vault) value(id secretID) ([]byte, error) {
	var missed string
	for {
		var recipient string
		var sealed []byte
		read := v.db.Read()
		if !read.Get(`SELECT recipient, sealed FROM secrets WHERE owner = $1 AND name = $2`, id.owner, id.name).Scan(&recipient, &sealed) {
			return nil, cmp.Or(read.Err(), notStored(id.name))
		}
		known, err := v.file.read()
		if err != nil {
			return nil, err
		}
		key, err := known.inUse(recipient)
		if errors.Is(err, ErrNoKey) && recipient != missed {
			missed = recipient
			continue
		}
		if err != nil {
			return nil, err
		}
		return unseal(key, id, sealed)
	}
}
