package flow

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"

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
	for _, s := range f.Steps {
		ofInputs, err := inputs.of(s.inputs)
		if err != nil {
			return f.file.errorIn(s, "input", err)
		}
		ofReads, err := f.hostFiles.digestReads(s)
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
	return digestOf(encoded, s.params, s.inputs, s.listsReads, s.reads, s.writes)
}

// inputDigests remembers the digest of each path, since many steps may have the same input.
type inputDigests map[string]string

func (known inputDigests) of(paths []string) (string, error) {
	var digests []string
	for _, path := range paths {
		if known[path] == "" {
			sent, err := client.DigestInput(path)
			if err != nil {
				return "", err
			}
			known[path] = digestOf(sent, stampLinkTargets(path))
		}
		digests = append(digests, known[path])
	}
	return digestOf(digests), nil
}

// stampLinkTargets returns a line for each file that a link in an input leads to by an absolute path. Only the link is sent, so
// the job reads such a file in place. It passes over what cannot be read here, which the job may well not read either.
func stampLinkTargets(input string) (lines []string) {
	_ = filepath.WalkDir(beneath(input), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return nil //nolint:nilerr // an input that is a file has no links
		}
		if target, _ := os.Readlink(path); filepath.IsAbs(target) {
			_ = walkFollowing(target, func(path string, info fs.FileInfo) error {
				lines = appendStamp(lines, path, info)
				return nil
			})
		}
		return nil
	})
	return lines
}
