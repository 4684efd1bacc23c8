package flow

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// These are the parts of a step's fingerprint. The server stores them. If a release digests a part in another way, each
// step runs once more, and none is reused wrongly.
const (
	definitionPart = "definition"
	inputsPart     = "inputs"
	readsPart      = "reads"
)

// digestOf returns a digest of some values that JSON can hold.
func digestOf(values ...any) string {
	encoded, _ := json.Marshal(values) //nolint:errchkjson // they are texts, bytes, and lists and maps of those
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// fingerprint gives each step a digest of its definition, one of its inputs, and one of what it reads.
// It refuses a step that lacks any of those files.
func (f *Flow) fingerprint() error {
	inputs := inputDigests{}
	reads := readDigests{}
	for _, s := range f.Steps {
		ofInputs, err := inputs.of(s.inputs)
		if err != nil {
			return f.file.errorIn(s, "input", err)
		}
		ofReads, err := f.digestReads(s, reads)
		if err != nil {
			return f.file.errorIn(s, "reads", err)
		}
		s.fingerprint = map[string]string{definitionPart: s.digestDefinition(), inputsPart: ofInputs, readsPart: ofReads}
	}
	return nil
}

// digestDefinition covers all that the file says of a step, and its array's members. It leaves out what a step with
// here has captured from the shell, since no two shells have the same.
func (s *Step) digestDefinition() string {
	request := s.request
	if request.GetHere() != nil {
		request = proto.CloneOf(request)
		request.Here = &jobv1.Here{AnyNode: request.GetHere().GetAnyNode()}
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // the submit reports a text that is not UTF-8
	return digestOf(encoded, s.params, s.inputs, s.reads, s.writes)
}

// inputDigests remembers the digest of each path, since many steps may have the same input.
type inputDigests map[string]string

func (known inputDigests) of(paths []string) (string, error) {
	var digests []string
	for _, path := range paths {
		if known[path] == "" {
			digest, err := client.DigestInput(path)
			if err != nil {
				return "", err
			}
			known[path] = digest
		}
		digests = append(digests, known[path])
	}
	return digestOf(digests), nil
}

// digestReads covers the files that a step reads, but for those that it or an earlier step writes. Those do not have their
// final content yet, so they are noted in the step's made, and their times are checked instead.
func (f *Flow) digestReads(s *Step, known readDigests) (string, error) {
	if len(s.reads) == 0 {
		return "", nil
	}
	var written []string
	for _, earlier := range f.ancestorsOf(s) {
		written = append(written, cleanAll(earlier.writes)...)
	}
	tree := treeDigest{files: known, leftOut: append(cleanAll(s.writes), written...)}
	for _, path := range cleanAll(s.reads) {
		if isWithinAny(path, written) {
			s.made = append(s.made, path)
			continue
		}
		madeWithin := slices.DeleteFunc(slices.Clone(written), func(output string) bool { return !isWithinAny(output, []string{path}) })
		s.made = append(s.made, madeWithin...)
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && len(madeWithin) == 0 {
			return "", fmt.Errorf("it reads %s, which does not exist, and which is in the writes of no step before it", path)
		}
		if err := walkFollowing(path, tree.add); err != nil {
			return "", err
		}
	}
	return digestOf(tree.lines), nil
}

// cleanAll returns paths in a form in which they can be compared.
func cleanAll(paths []string) (cleaned []string) {
	for _, path := range paths {
		whole, _ := filepath.Abs(path) // the working directory has just been entered
		cleaned = append(cleaned, whole)
	}
	return cleaned
}

func isWithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator))+string(filepath.Separator))
	})
}
