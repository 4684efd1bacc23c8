package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/depot"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// serveFiles sends a file or a directory of a job's, which may still be running.
func (s *service) serveFiles(w http.ResponseWriter, r *http.Request) {
	d := download{service: s, w: w, r: r}
	err := d.sendFiles()
	s.endPlain(w, r, d.begun, err)
}

// serveInputs sends what was uploaded for a job, as it was before the job ran.
func (s *service) serveInputs(w http.ResponseWriter, r *http.Request) {
	d := download{service: s, w: w, r: r}
	err := d.sendInputs()
	s.endPlain(w, r, d.begun, err)
}

var fileKinds = map[fs.FileMode]jobv1.JobFile_Kind{0: jobv1.JobFile_KIND_FILE, fs.ModeDir: jobv1.JobFile_KIND_DIRECTORY, fs.ModeSymlink: jobv1.JobFile_KIND_LINK}

func (s *service) ListJobFiles(ctx context.Context, request *jobv1.ListJobFilesRequest) (*jobv1.ListJobFilesResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return s.listFiles(ctx, job, cmp.Or(string(request.GetRawPath()), request.GetPath()))
}

func (s *service) listFiles(ctx context.Context, job queue.Job, name string) (response *jobv1.ListJobFilesResponse, err error) {
	if job.IsArray() && s.Scheduler.Peers != nil {
		return s.listMembers(ctx, job, name)
	}
	err = s.Scheduler.Depot.Results(ctx, job, depot.Reader{
		Local: func(dir string) (err error) {
			response, err = listDir(dir, job.IsArray(), name)
			return err
		},
		Remote: func(peer *cluster.Peer) (err error) {
			response, err = peer.ListJobFiles(ctx, &jobv1.ListJobFilesRequest{Id: job.GetId(), RawPath: []byte(name)})
			return peer.Explain(ctx, err)
		},
	})
	return response, err
}

// listMembers is listFiles for an array whose members' directories are on several nodes.
func (s *service) listMembers(ctx context.Context, array queue.Job, name string) (*jobv1.ListJobFilesResponse, error) {
	source, err := files.In("", true, name)
	if err != nil {
		return nil, err
	} else if index, rest, _ := strings.Cut(source.Path(), "/"); index != "." {
		member, err := s.Scheduler.Queue.Find(array.GetId()+"."+index, "")
		if errors.Is(err, queue.ErrNotFound) {
			return nil, fmt.Errorf("%w: %.200q", files.ErrNoFile, name)
		} else if err != nil {
			return nil, err
		}
		return s.listFiles(ctx, member, rest)
	}
	indexes, err := s.Scheduler.Queue.ClaimedMembers(array, files.MaxListed+1)
	response := &jobv1.ListJobFilesResponse{Truncated: len(indexes) > files.MaxListed}
	for _, index := range indexes[:min(len(indexes), files.MaxListed)] {
		response.Files = append(response.Files, &jobv1.JobFile{Name: strconv.FormatInt(index, 10), Kind: jobv1.JobFile_KIND_DIRECTORY})
	}
	return response, err
}

func listDir(dir string, array bool, name string) (*jobv1.ListJobFilesResponse, error) {
	source, err := files.In(dir, array, name)
	if err != nil {
		return nil, err
	}
	entries, truncated, err := source.List()
	response := &jobv1.ListJobFilesResponse{Truncated: truncated}
	for _, entry := range entries {
		file := &jobv1.JobFile{Name: strings.ToValidUTF8(entry.Name(), "\uFFFD"), Kind: fileKinds[entry.Mode().Type()], Size: entry.Size()}
		if file.GetName() != entry.Name() {
			file.RawName = []byte(entry.Name())
		}
		if modified := timestamppb.New(entry.ModTime()); modified.IsValid() { // a job can set any
			file.ModifiedAt = modified
		}
		response.Files = append(response.Files, file)
	}
	return response, err
}

// download is one answer of those routes.
type download struct {
	*service
	w     http.ResponseWriter
	r     *http.Request
	begun bool // the headers are out
}

func (d *download) sendFiles() error {
	job, err := d.find(d.r.Context(), d.r.PathValue("id"))
	if err != nil {
		return err
	}
	source, _, err := d.parse("")
	switch ctx := d.r.Context(); {
	case err != nil:
	case job.IsArray():
		err = d.sendTar(job, source, func(begin func(int64) io.Writer) error {
			return d.Scheduler.Depot.WriteTar(ctx, callerOf(ctx).GetName(), job, source.Path(), begin)
		})
	default:
		err = d.Scheduler.Depot.Results(ctx, job, depot.Reader{
			Local:  func(dir string) error { return d.send(job, dir) },
			Remote: func(peer *cluster.Peer) error { return d.relay(peer, job) },
		})
	}
	if errors.Is(err, files.ErrNoFile) && !d.begun {
		return fmt.Errorf("%w%s", err, whyNoFile(job.GetStatus()))
	}
	return err
}

func whyNoFile(status *jobv1.JobStatus) string {
	ended := status.GetState() == jobv1.JobState_JOB_STATE_STOPPED || status.GetState() == jobv1.JobState_JOB_STATE_FAILED
	switch ran := status.GetStartedAt() != nil || status.GetAttempt() > 1; {
	case !ran && ended:
		return "; the job never ran, so it has no files"
	case !ran:
		return "; the job has not run yet, so it has no files"
	case !ended:
		return "; the job has not ended, so it may yet make it"
	default:
		return ""
	}
}

func (d *download) sendInputs() error {
	job, err := d.findInputs(d.r.Context(), d.r.PathValue("id"))
	if err != nil {
		return err
	} else if job.GetRequest().GetUpload() == "" {
		return fmt.Errorf("%w: the job was given no inputs", files.ErrNoFile)
	}
	return d.Scheduler.Depot.Inputs(d.r.Context(), job, func(dir string) error { return d.send(job, dir) })
}

// parse returns what the request asks for in a directory.
func (d *download) parse(dir string) (source files.Source, asTar bool, err error) {
	source, err = files.In(dir, false, d.r.PathValue("path"))
	err = cmp.Or(err, parseQuery(d.r, map[string]parameter{"format": func(text string) error {
		if asTar = text == "tar"; !asTar {
			return errors.New("tar, or no format")
		}
		return nil
	}}))
	return source, asTar, err
}

func (d *download) send(job queue.Job, dir string) error {
	source, asTar, err := d.parse(dir)
	if err != nil {
		return err
	}
	if !asTar {
		if err := d.sendFile(source); !errors.Is(err, files.ErrDirectory) {
			return err
		}
	}
	return d.sendTar(job, source, func(begin func(int64) io.Writer) error {
		return d.Files.WriteTar(d.r.Context(), callerOf(d.r.Context()).GetName(), source, begin)
	})
}

// sendFile sends as many bytes as the file has now. If it shrinks, the answer falls short of its Content-Length.
func (d *download) sendFile(source files.Source) error {
	file, info, err := source.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	d.begin("application/octet-stream", source.Name(), info.Size())
	http.ServeContent(d.w, d.r, "", info.ModTime(), io.NewSectionReader(file, 0, info.Size()))
	return nil
}

func (d *download) sendTar(job queue.Job, source files.Source, write func(begin func(size int64) io.Writer) error) error {
	body := bufio.NewWriterSize(tarBody{d.w}, 64<<10) // an entry is several small writes
	err := write(func(size int64) io.Writer {
		if d.begin("application/x-tar", cmp.Or(source.Name(), job.GetId())+".tar", size); d.r.Method == http.MethodHead {
			return nil
		}
		_ = http.NewResponseController(d.w).Flush() // so that a cut is not taken for a broken connection
		return body
	})
	if err != nil {
		return err
	}
	return body.Flush()
}

// tarBody fails only when the client has gone, which is nothing for the log.
type tarBody struct{ io.Writer }

func (b tarBody) Write(p []byte) (int, error) {
	n, err := b.Writer.Write(p)
	if err != nil {
		return n, context.Canceled
	}
	return n, nil
}

func (d *download) begin(contentType, name string, size int64) {
	d.begun = true
	setContentType(d.w, contentType)
	d.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	d.w.Header().Set("Jobd-Size", strconv.FormatInt(size, 10))
}
