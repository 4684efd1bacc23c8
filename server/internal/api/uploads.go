package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
)

// uploadIdleTimeout is how long an upload may send nothing.
const uploadIdleTimeout = time.Minute

// uploadHandler takes the input files for jobs that are yet to be submitted.
type uploadHandler struct {
	inputs artifacts.Inputs
	files  *files.Store
	policy func() *policy.Policy
}

// put adds to an upload: one file if the URL has a path, and otherwise a tar archive.
func (h *uploadHandler) put(w *response, r *http.Request) error {
	file, err := parseUpload(r)
	if err != nil {
		return err
	}
	target := h.target(r.Context(), r.PathValue("name"))
	if err := checkAnnounced(r, target.Limit); err != nil {
		return err
	}
	body := newSlowBody(w, r)
	if file.Name != "" {
		return w.endEmpty(h.putFile(r.Context(), target, file, body))
	}
	return w.endEmpty(h.inputs.Stage(r.Context(), target, func(to files.Target) error { return h.files.Uploads.PutTar(to, body) }))
}

// checkAnnounced refuses, unread, a body that its sender says is past a limit. 0 is unlimited.
func checkAnnounced(r *http.Request, limit int64) error {
	announced, _ := strconv.ParseInt(r.Header.Get("Jobd-Size"), 10, 64) // it only lets a refusal come early
	if limit > 0 && announced > limit {
		return files.TooLarge(limit)
	}
	return nil
}

func (h *uploadHandler) target(ctx context.Context, upload string) files.Target {
	return files.Target{User: callerOf(ctx).GetName(), Name: upload, Limit: int64(h.policy().Config.MaxUpload)}
}

func (h *uploadHandler) putFile(ctx context.Context, target files.Target, file files.File, content io.Reader) error {
	return h.inputs.Stage(ctx, target, func(to files.Target) error { return h.files.Uploads.PutFile(to, file, content) })
}

func (h *uploadHandler) discard(w *response, r *http.Request) error {
	return w.endEmpty(h.inputs.Discard(r.Context(), callerOf(r.Context()).GetName(), r.PathValue("name")))
}

// parseUpload returns the file that a PUT names. For an archive, that has no name.
func parseUpload(r *http.Request) (files.File, error) {
	file := files.File{Name: r.PathValue("path"), Size: r.ContentLength}
	err := parseQuery(r, map[string]parameter{
		"executable": boolParameter(func(executable bool) { file.Executable = executable }),
		"modified": func(text string) (err error) {
			file.Modified, err = time.Parse(time.RFC3339Nano, strings.ToUpper(text))
			if err != nil {
				return errors.New("a time such as 2030-01-31T18:30:00.5Z")
			}
			return nil
		},
	})
	switch {
	case err != nil:
		return file, err
	case r.Header.Get("Content-Range") != "" || r.Header.Get("Content-Encoding") != "":
		return file, invalid("an upload takes no Content-Range or Content-Encoding; send the whole file, as it is")
	case file.Name == "" && (file.Executable || !file.Modified.IsZero()):
		return file, invalid("executable and modified are for one file, whose name goes in the URL; an archive has its own modes and times")
	}
	return file, nil
}

// slowBody is a request's body that may take any time in all, so long as it keeps coming.
type slowBody struct {
	request  *http.Request
	response *http.ResponseController
	extended time.Time
	ended    bool
}

func newSlowBody(w http.ResponseWriter, r *http.Request) *slowBody {
	return &slowBody{request: r, response: http.NewResponseController(w)}
}

func (b *slowBody) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	if now := time.Now(); now.Sub(b.extended) > time.Second {
		b.extended = now
		_ = b.response.SetReadDeadline(now.Add(uploadIdleTimeout)) // it fails only if the client has gone
	}
	// The context is checked second, in case the line above has put off the deadline by which [calls.end] frees a handler.
	if err := b.request.Context().Err(); err != nil {
		_ = b.response.SetReadDeadline(time.Now())
		return 0, err
	}
	n, err := b.request.Body.Read(p)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}
