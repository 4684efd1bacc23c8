package admission

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// anyUpload stands for the name of an upload in a fingerprint, since a client that starts over sends the same files
// under a new name. Fingerprints are stored, so it must not change.
const anyUpload = "yes"

// requestFingerprint returns a digest that is the same for each repeat of a request.
func requestFingerprint(request *jobv1.RunJobRequest) []byte {
	request = job.WithoutCaptured(request) // no two shells have the same variables
	if request.GetUpload() != "" {
		request = proto.CloneOf(request)
		request.Upload = anyUpload
	}
	return fingerprint(request)
}

// flowFingerprint is [requestFingerprint] for a flow.
func flowFingerprint(flow *jobv1.Flow) []byte {
	flow = proto.CloneOf(flow)
	if flow.GetUpload() != "" {
		flow.Upload = anyUpload
	}
	for _, step := range flow.GetSteps() {
		step.Request = job.WithoutCaptured(step.GetRequest())
	}
	return fingerprint(flow)
}

func fingerprint(request proto.Message) []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // it was decoded, so it encodes
	sum := sha256.Sum256(data)
	return sum[:16]
}

// compareInputs refuses a request that has an earlier job's key, if its upload has other files than that job got.
func (s *Service) compareInputs(ctx context.Context, first queue.Job, request *jobv1.RunJobRequest) error {
	inputs := s.config.Storage.Inputs
	scratchID := uuid.NewString()
	defer s.removeInputs(ctx, "a repeated request", scratchID)
	err := inputs.Adopt(ctx, first.Owner, request.GetUpload(), scratchID)
	if errors.Is(err, files.ErrNoUpload) {
		return nil // the first request used the upload up, so this is that very request again
	}
	if err != nil {
		return err
	}

	sent, err := digestInputs(ctx, inputs, scratchID)
	if err != nil {
		return err
	}
	stored, err := digestInputs(ctx, inputs, first.ID)
	if err != nil {
		return err
	}
	if sent != stored {
		return fmt.Errorf("%w: %q belongs to job %s, whose input files were different", queue.ErrKeyTaken, request.GetKey(), first.ID)
	}
	return nil
}

func digestInputs(ctx context.Context, inputs artifacts.Inputs, id string) (files.Digest, error) {
	var digest files.Digest
	err := inputs.Read(ctx, id, func(dir string) (err error) {
		digest, err = files.DigestTree(ctx, dir)
		return err
	})
	return digest, err
}
