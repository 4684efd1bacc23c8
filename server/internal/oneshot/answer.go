package oneshot

import (
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// Stream gathers the start of stdout or stderr for an answer.
type Stream struct {
	Cap int64
	// Truncated is whether some of what was written is not here.
	Truncated bool

	data []byte
}

// Add keeps as much of some more output as there is room for.
func (s *Stream) Add(data []byte) {
	room := s.Cap - int64(len(s.data))
	if int64(len(data)) > room {
		data = data[:room]
		s.Truncated = true
	}
	s.data = append(s.data, data...)
}

// Fields returns the stream as an answer has it: as text, as bytes too if it is not UTF-8, and whether it was cut.
func (s *Stream) Fields() (text *string, raw []byte, truncated *bool) {
	whole := s.data
	if s.Truncated {
		whole = withoutCutRune(whole)
	}
	if utf8.Valid(whole) {
		return new(string(whole)), nil, &s.Truncated
	}
	return new(strings.ToValidUTF8(string(s.data), "\uFFFD")), s.data, &s.Truncated
}

// withoutCutRune drops the start of a character at the very end, so that a cut does not turn text into bytes.
func withoutCutRune(data []byte) []byte {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax); start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return data[:start]
		}
	}
	return data
}

// answer reads what a job that has ended has left.
func (r *Run) answer(ctx context.Context, ended queue.Job) (*jobv1.RunToEndResponse, error) {
	stdout, stderr, err := r.readOutput(ctx, ended)
	if err != nil {
		return nil, err
	}
	answer := &jobv1.RunToEndResponse{Id: ended.ID, Status: ended.Status}
	answer.Stdout, answer.RawStdout, answer.StdoutTruncated = stdout.Fields()
	answer.Stderr, answer.RawStderr, answer.StderrTruncated = stderr.Fields()
	return answer, r.addFiles(ctx, ended, answer)
}

// readOutput returns the streams of the job's last attempt.
func (r *Run) readOutput(ctx context.Context, ended queue.Job) (stdout, stderr *Stream, _ error) {
	status := ended.Status
	limit := r.request.GetJob().GetOutputCap()
	stdout = &Stream{Cap: limit, Truncated: status.GetStdoutTruncated()}
	stderr = &Stream{Cap: limit, Truncated: status.GetStderrTruncated()}
	if status.GetOutputBytes() == 0 {
		return stdout, stderr, nil
	}
	err := r.runs.Logs.ReadOutput(ctx, ended, ended.Attempt(), worker.OutputOptions{NoFollow: true}, artifacts.OutputSink{
		Chunk: func(chunk worker.Chunk) error {
			switch {
			case chunk.Missed > 0: // which may have been of either
				stdout.Truncated = true
				stderr.Truncated = true
			case chunk.Stream == worker.Stderr:
				stderr.Add(chunk.Data)
			default:
				stdout.Add(chunk.Data)
			}
			return nil
		},
	})
	return stdout, stderr, err
}

// addFiles puts each of the result files into an answer, or else why it cannot be had.
func (r *Run) addFiles(ctx context.Context, ended queue.Job, answer *jobv1.RunToEndResponse) error {
	answer.Files = map[string]string{}
	answer.RawFiles = map[string][]byte{}
	answer.MissingFiles = map[string]string{}
	room := int64(maxResultBytes)
	for _, name := range r.request.GetResultFiles() {
		content, err := r.runs.Storage.ReadResult(ctx, ended, name, room)
		switch {
		case isJobsDoing(err):
			answer.MissingFiles[name] = err.Error()
			continue
		case err != nil:
			return err
		case utf8.Valid(content):
			answer.Files[name] = string(content)
		default:
			answer.RawFiles[name] = content
		}
		room -= int64(len(content))
	}
	return nil
}

// isJobsDoing reports whether a file cannot be read for what the job has made of it, as this node or another tells.
func isJobsDoing(err error) bool {
	for _, kind := range []error{files.ErrNoFile, files.ErrInvalid, files.ErrDirectory, files.ErrLimit} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return connect.CodeOf(err) == connect.CodeNotFound || connect.CodeOf(err) == connect.CodeInvalidArgument
}
