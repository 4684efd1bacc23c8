package artifacts

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// ReadResult returns one regular file of a plain job's, wherever that is. A file of more than limit bytes is a [files.ErrLimit].
func (s *Storage) ReadResult(ctx context.Context, j queue.Job, path string, limit int64) (content []byte, _ error) {
	asked, err := files.In("", path)
	if err != nil {
		return nil, err
	}
	path = asked.Path() // a peer would answer any other spelling with a redirect
	if path == "." {
		return nil, files.ErrDirectory
	}
	read := func(file io.Reader) (err error) {
		content, err = io.ReadAll(io.LimitReader(file, limit+1))
		if int64(len(content)) > limit {
			return fmt.Errorf("%w: it does not fit in the answer", files.ErrLimit)
		}
		return err
	}
	local := func(dir string) error {
		source, err := files.In(dir, path)
		if err != nil {
			return err
		}
		file, _, err := source.Open()
		if err != nil {
			return err
		}
		defer file.Close()
		return read(file)
	}
	remote := func(peer *cluster.Peer) error {
		answer, err := peer.Fetch(ctx, http.MethodGet, url.URL{Path: "/v1/jobs/" + j.ID + "/files/" + path}, nil)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if answer.StatusCode != http.StatusOK {
			return peer.Explain(ctx, fmt.Errorf("it answered %s", answer.Status))
		}
		if answer.Header.Get("Content-Type") == "application/x-tar" {
			return files.ErrDirectory
		}
		return read(peer.Body(ctx, answer))
	}
	err = s.Results.Read(ctx, j, Reader{Local: local, Remote: remote})
	return content, err
}
