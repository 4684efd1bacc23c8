package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// download is the answer to one request for a job's files.
type download struct {
	w     *response
	r     *http.Request
	files *files.Store
	jobID string
	// wanted is the path that is asked for, in no directory yet.
	wanted files.Source
	asTar  bool
}

func newDownload(w *response, r *http.Request, local *files.Store, j queue.Job) (*download, error) {
	wanted, err := files.In("", r.PathValue("path"))
	if err != nil {
		return nil, err
	}
	d := &download{w: w, r: r, files: local, jobID: j.ID, wanted: wanted}
	err = parseQuery(r, map[string]parameter{"format": func(text string) error {
		if text != "tar" {
			return errors.New("tar, or no format")
		}
		d.asTar = true
		return nil
	}})
	return d, err
}

// sendFrom sends what is wanted of a directory on this node. A directory is always sent as a tar archive.
func (d *download) sendFrom(dir string) error {
	source, err := files.In(dir, d.r.PathValue("path"))
	if err != nil {
		return err
	}
	if !d.asTar {
		if err := d.sendFile(source); !errors.Is(err, files.ErrDirectory) {
			return err
		}
	}
	ctx := d.r.Context()
	return d.sendTar(func(begin func(int64) io.Writer) error {
		return d.files.WriteTar(ctx, callerOf(ctx).GetName(), source, begin)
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

// sendTar has write make the archive. That calls begin with the size, and gets nil if only the headers are wanted.
func (d *download) sendTar(write func(begin func(size int64) io.Writer) error) error {
	body := bufio.NewWriterSize(quietWriter{d.w}, 64<<10) // an entry is several small writes
	err := write(func(size int64) io.Writer {
		d.begin("application/x-tar", cmp.Or(d.wanted.Name(), d.jobID)+".tar", size)
		if d.r.Method == http.MethodHead {
			return nil
		}
		_ = d.w.flush() // so that the client does not take a later cut for a broken connection
		return body
	})
	if err != nil {
		return err
	}
	return body.Flush()
}

func (d *download) begin(contentType, name string, size int64) {
	d.w.begin(contentType)
	d.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	d.w.Header().Set("Jobd-Size", strconv.FormatInt(size, 10))
}

// quietWriter writes to a client. That fails only when the client has gone, which is nothing for the log.
type quietWriter struct{ io.Writer }

func (w quietWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		return n, context.Canceled
	}
	return n, nil
}

// These are the headers that pass through a node that relays a download.
var (
	relayedRequestHeaders  = []string{"Range", "If-Range", "If-Modified-Since", "If-Unmodified-Since", "If-Match", "If-None-Match"}
	relayedResponseHeaders = []string{"Content-Length", "Content-Range", "Content-Disposition", "Accept-Ranges", "Last-Modified", "Jobd-Size"}
)

// relay has another node answer.
func (d *download) relay(peer *cluster.Peer) error {
	route := url.URL{Path: "/v1/jobs/" + d.jobID + "/files/" + d.r.PathValue("path"), RawQuery: d.r.URL.RawQuery}
	header := http.Header{}
	copyHeaders(header, d.r.Header, relayedRequestHeaders)
	answer, err := peer.Fetch(d.r.Context(), d.r.Method, route, header)
	if err != nil {
		return err
	}
	defer answer.Body.Close()

	d.w.begin(cmp.Or(answer.Header.Get("Content-Type"), "application/octet-stream"))
	copyHeaders(d.w.Header(), answer.Header, relayedResponseHeaders)
	d.w.WriteHeader(answer.StatusCode)
	_ = d.w.flush() // as in sendTar
	if _, err := io.Copy(d.w, answer.Body); err != nil {
		return errCutShort // and not the node's own error, after which the archive would be tried
	}
	return nil
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if value := from.Get(name); value != "" {
			to.Set(name, value)
		}
	}
}
