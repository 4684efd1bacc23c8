package client

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// Upload sends files and directories, and returns the name to give as a request's Upload. Each lands
// in the job's directory under its base name, but "." and "dir/." stand for their contents. A path
// that is a link is followed; links in directories are sent as links, and FIFOs, sockets and devices
// there are left out.
//
// After an outage it begins again. An error of the local files is not a [*connect.Error].
func (c *Client) Upload(ctx context.Context, paths []string, progress Progress) (upload string, err error) {
	sources, err := resolveSources(paths)
	if err != nil {
		return "", err
	}
	var total int64
	err = walkSources(sources, func(s source) error {
		total += s.size()
		return ctx.Err()
	})
	if err != nil {
		return "", err
	}
	upload, again := rand.Text(), false
	return upload, c.persist(ctx, func() error {
		if again { // only the answer may have been lost, and two copies could be over the limit
			if err := c.DiscardUpload(ctx, upload); err != nil {
				return err
			}
		}
		again = true
		return c.putSources(ctx, upload, sources, &meter{total: total, progress: progress})
	})
}

// DiscardUpload drops an upload that no job will take, which would otherwise count toward the user's
// limit for an hour. One that is gone is no error. It is tried once.
func (c *Client) DiscardUpload(ctx context.Context, upload string) error {
	return c.callUpload(ctx, http.MethodDelete, upload, nil)
}

func (c *Client) callUpload(ctx context.Context, method, upload string, body io.Reader) error {
	response, err := c.plain(ctx, method, url.URL{Path: "/v1/uploads/" + upload}, body)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (c *Client) putSources(ctx context.Context, upload string, sources []source, count *meter) error {
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w, sources, count)
		w.CloseWithError(err)
		packed <- err
	}()
	err := c.callUpload(ctx, http.MethodPut, upload, r)
	r.Close()
	if local := <-packed; local != nil && !errors.Is(local, io.ErrClosedPipe) {
		return local
	}
	return err
}

// source is something local, and its name in the job's directory.
type source struct {
	path, name string
	info       fs.FileInfo
}

func (s source) size() int64 {
	if s.info.Mode().IsRegular() {
		return s.info.Size()
	}
	return 0
}

func (s source) children() (children []source, _ error) {
	entries, err := os.ReadDir(s.path)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		// Join would take a .. in the path to undo a link before it.
		children = append(children, source{s.path + string(filepath.Separator) + entry.Name(), filepath.ToSlash(filepath.Join(s.name, entry.Name())), info})
	}
	return children, err
}

func resolveSources(paths []string) (sources []source, _ error) {
	taken := map[string]string{}
	for _, path := range paths {
		found, err := resolveSource(path)
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			if other, ok := taken[s.name]; ok {
				return nil, fmt.Errorf("the inputs %s and %s would both be %s in the job's directory; send a directory that holds both, or rename one", other, s.path, s.name)
			}
			taken[s.name] = s.path
		}
		sources = append(sources, found...)
	}
	return sources, nil
}

func resolveSource(path string) ([]source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the input %q: %w", path, errors.Unwrap(err))
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the input %s is neither a file nor a directory; save it to a file, or pipe it to the job's stdin", path)
	}
	whole, err := filepath.Abs(path)
	if filepath.Base(path) == "." || err == nil && filepath.Dir(whole) == whole {
		return source{path: path}.children()
	}
	return []source{{path, filepath.Base(whole), info}}, err
}

func walkSources(sources []source, visit func(source) error) error {
	for _, s := range sources {
		if err := visit(s); err != nil {
			return err
		} else if !s.info.IsDir() {
			continue
		}
		children, err := s.children()
		if err == nil {
			err = walkSources(children, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func pack(w io.Writer, sources []source, count *meter) error {
	buffered := bufio.NewWriterSize(w, 128<<10)
	archive := tar.NewWriter(buffered)
	if err := walkSources(sources, func(s source) error { return s.pack(archive, count) }); err != nil {
		return err
	} else if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (s source) pack(archive *tar.Writer, count *meter) (err error) {
	header := &tar.Header{Name: s.name, Mode: int64(s.info.Mode().Perm()), Size: s.size(), ModTime: s.info.ModTime().Truncate(time.Second)}
	switch s.info.Mode().Type() {
	case 0:
		header.Typeflag = tar.TypeReg
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		if header.Linkname, err = os.Readlink(s.path); err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(header.Linkname)
	default:
		return nil
	}
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = io.CopyN(io.MultiWriter(archive, count), file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("the input %s shrank while it was being sent", s.path)
	}
	return err
}
