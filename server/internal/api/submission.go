package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
)

// maxFields bounds the fields of a form, at enough for the largest array's items.
const maxFields = 110_000

// formHandler is RunJob for an HTML form or plain JSON.
type formHandler struct {
	submits *submitHandler
	uploads *uploadHandler
}

// submit makes a job of a form. If that fails, it discards the files that came with the form.
func (h *formHandler) submit(w *response, r *http.Request) error {
	f := &form{
		uploads:   h.uploads,
		text:      newTextReader(r),
		request:   &jobv1.RunJobRequest{},
		fileNames: map[string]bool{},
	}
	answer, err := h.run(f, w, r)
	if err == nil {
		return w.sendJSON(http.StatusCreated, answer)
	}
	if f.ownUpload != "" {
		_ = h.uploads.inputs.Discard(r.Context(), callerOf(r.Context()).GetName(), f.ownUpload) // or else it expires
	}
	return err
}

func (h *formHandler) run(f *form, w *response, r *http.Request) (*jobv1.RunJobResponse, error) {
	slow := r.WithContext(r.Context())
	slow.Body = io.NopCloser(newSlowBody(w, r))
	if err := cmp.Or(parseQuery(r, nil), f.read(slow)); err != nil {
		return nil, err
	}
	// On this route a job is rerun by default, unless it reads stdin, which can be read only once.
	if !f.request.GetStdin() && f.request.GetTerminal() == nil {
		f.request.OnLost = cmp.Or(f.request.GetOnLost(), jobv1.OnLost_ON_LOST_RERUN)
	}
	return h.submits.RunJob(r.Context(), f.request)
}

// form is a submission that is being read.
type form struct {
	uploads *uploadHandler
	text    *textReader
	request *jobv1.RunJobRequest
	// ownUpload is the upload that was made for the form's files, if it names none itself.
	ownUpload string
	fileNames map[string]bool
}

func (f *form) read(r *http.Request) error {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch kind {
	case "application/json":
		return f.text.readJSON(r.Body, f.request)
	case "application/x-www-form-urlencoded":
		return f.readEncoded(r.Body)
	case "multipart/form-data":
		return f.readMultipart(r)
	}
	return invalid("the Content-Type must be application/json, application/x-www-form-urlencoded or multipart/form-data")
}

// readEncoded reads a form of the type application/x-www-form-urlencoded.
func (f *form) readEncoded(body io.Reader) error {
	data, err := f.text.read(body)
	if err != nil {
		return err
	}
	text := string(data)
	if strings.HasPrefix(text, "{") {
		return invalid("this looks like JSON, so send it with Content-Type: application/json")
	}
	if strings.Count(text, "&") >= maxFields {
		return tooManyFields()
	}
	for pair := range strings.SplitSeq(text, "&") { // ParseQuery takes only 10,000 at once
		field, err := url.ParseQuery(pair)
		if err != nil {
			return invalid("the form: %v", err)
		}
		for name := range field {
			if err := setField(f.request, name, field.Get(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// readMultipart reads a form of the type multipart/form-data, whose files become the job's inputs.
func (f *form) readMultipart(r *http.Request) error {
	parts, err := r.MultipartReader()
	if err != nil {
		return invalid("the form: %v", err)
	}
	for count := 0; ; count++ {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF means that the form was cut short
			return nil
		case err != nil:
			return invalid("the form is cut short or malformed: %v", err)
		case count == maxFields:
			return tooManyFields()
		case part.FileName() != "":
			err = f.keepFile(r.Context(), part)
		default:
			err = f.readField(part)
		}
		if err != nil {
			return err
		}
	}
}

func (f *form) readField(part *multipart.Part) error {
	text, err := f.text.read(part)
	// A browser sends a file input that was left empty with a type, but with no name or content.
	isEmptyFileInput := len(text) == 0 && part.Header.Get("Content-Type") != ""
	if err != nil || isEmptyFileInput {
		return err
	}
	return setField(f.request, part.FormName(), string(text))
}

func (f *form) keepFile(ctx context.Context, part *multipart.Part) error {
	if f.request.GetUpload() == "" {
		f.ownUpload = rand.Text()
		f.request.Upload = f.ownUpload
	}
	name := part.FileName()
	if f.fileNames[name] {
		return invalid("the form has two files named %.100q", name)
	}
	f.fileNames[name] = true
	return f.uploads.putFile(ctx, f.uploads.target(ctx, f.request.GetUpload()), files.File{Name: name, Size: -1}, part)
}

func tooManyFields() error {
	return errorf(connect.CodeResourceExhausted, "the form has more fields than the limit of %d", maxFields)
}
