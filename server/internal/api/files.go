package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// fileHandler lists and sends jobs' files.
type fileHandler struct {
	find    finder
	storage *artifacts.Storage
	files   *files.Store
}

func (h *fileHandler) ListJobFiles(ctx context.Context, request *jobv1.ListJobFilesRequest) (*jobv1.ListJobFilesResponse, error) {
	j, err := h.find.readable(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return h.storage.Results.List(ctx, j, cmp.Or(string(request.GetRawPath()), request.GetPath()))
}

// serveFiles sends a file or a directory of a job's, which may still be running.
func (h *fileHandler) serveFiles(w *response, r *http.Request) error {
	ctx := r.Context()
	j, err := h.find.readable(ctx, r.PathValue("id"))
	if err != nil {
		return err
	}
	d, err := newDownload(w, r, h.files, j)
	if err != nil {
		return err
	}
	if j.IsArray() {
		err = d.sendTar(func(begin func(int64) io.Writer) error {
			return h.storage.Results.WriteTar(ctx, callerOf(ctx).GetName(), j, d.wanted.Path(), begin)
		})
	} else {
		err = h.storage.Results.Read(ctx, j, artifacts.Reader{Local: d.sendFrom, Remote: d.relay})
	}
	if errors.Is(err, files.ErrNoFile) && !w.begun {
		return fmt.Errorf("%w%s", err, whyNoFile(j))
	}
	return err
}

// whyNoFile returns what to add to the error for a missing file.
func whyNoFile(j queue.Job) string {
	hasRun := j.Status.GetStartedAt() != nil || j.Attempt() > 1
	switch {
	case !hasRun && j.Ended():
		return "; the job never ran, so it has no files"
	case !hasRun:
		return "; the job has not run yet, so it has no files"
	case !j.Ended():
		return "; the job has not ended, so it may yet make it"
	}
	return ""
}

// serveInputs sends what was uploaded for a job, as it was before the job ran.
func (h *fileHandler) serveInputs(w *response, r *http.Request) error {
	j, err := h.find.readableOrConsumed(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	if !j.Options.HasInputs {
		return fmt.Errorf("%w: the job was given no inputs", files.ErrNoFile)
	}
	d, err := newDownload(w, r, h.files, j)
	if err != nil {
		return err
	}
	return h.storage.Inputs.Read(r.Context(), j.Root, d.sendFrom)
}
