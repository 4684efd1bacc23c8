package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/remote"
)

// send copies the job's files into the container. It starts over when the link breaks.
func (h *handle) send(ctx context.Context) error {
	root := "/"
	if h.spec.windows {
		root = `C:\`
	}
	return h.do(ctx, func() error {
		archive, packing := io.Pipe()
		packed := make(chan error, 1)
		go func() {
			err := h.spec.pack(packing)
			packing.CloseWithError(err)
			packed <- err
		}()
		_, err := h.api.CopyToContainer(ctx, h.id, client.CopyToContainerOptions{
			DestinationPath: root,
			Content:         archive,
		})
		_ = archive.Close()
		ours := <-packed
		if ours != nil && !errors.Is(ours, io.ErrClosedPipe) {
			return ours
		}
		return err
	})
}

// pack writes the tar archive that is copied into a container before it starts.
func (s *spec) pack(to io.Writer) error {
	archive := tar.NewWriter(to)
	if err := archive.WriteHeader(&tar.Header{
		Typeflag: tar.TypeDir,
		Name:     top,
		Mode:     0o755,
		ModTime:  time.Now(),
	}); err != nil {
		return err
	}
	if s.lingers {
		if err := s.packShim(archive); err != nil {
			return err
		}
	}
	return cmp.Or(s.Walk(func(e remote.Entry, content io.ReadSeeker) error {
		err := archive.WriteHeader(header(e))
		if err == nil && content != nil && e.SameAs == "" {
			_, err = io.Copy(archive, content)
		}
		return err
	}), archive.Close())
}

// header returns the tar header of an entry. The job owns its directory. Its inputs stay root's, so it can only read them.
func header(e remote.Entry) *tar.Header {
	h := &tar.Header{
		Typeflag: tar.TypeReg,
		Name:     path.Join(top, e.Path),
		Mode:     int64(e.Mode.Perm()),
		Size:     e.Size,
		Linkname: e.Target,
		ModTime:  e.ModTime,
		Format:   tar.FormatPAX,
	}
	switch {
	case e.Mode.IsDir():
		h.Typeflag = tar.TypeDir
		h.Mode |= 0o700
	case e.Mode.Type() == fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
	case e.SameAs != "":
		h.Typeflag = tar.TypeLink
		h.Linkname = path.Join(top, e.SameAs)
		h.Size = 0
	}
	first, _, _ := strings.Cut(e.Path, "/")
	if first == remote.JobDir {
		h.Uid = nobody
		h.Gid = nobody
	} else {
		executable := h.Mode&0o100 != 0
		h.Mode = 0o444
		if executable {
			h.Mode = 0o555
		}
	}
	return h
}

// fetch copies the job's directory back. It starts over when the link breaks.
func (h *handle) fetch(ctx context.Context, sink *remote.Sink) error {
	sink.RemoteDirs = []string{h.spec.path(remote.JobDir)}
	var rounded []remote.Entry
	err := h.do(ctx, func() error {
		if err := sink.Reset(); err != nil {
			return err
		}
		copied, err := h.api.CopyFromContainer(ctx, h.id, client.CopyFromContainerOptions{SourcePath: h.spec.path(remote.JobDir)})
		if err != nil {
			return err
		}
		defer copied.Content.Close()
		rounded, err = unpack(tar.NewReader(copied.Content), sink)
		return err
	})
	if err != nil {
		return err
	}
	return h.fetchTimes(ctx, rounded, sink)
}

// unpack returns the files and directories whose times came without a fraction of a second.
func unpack(archive *tar.Reader, sink *remote.Sink) (rounded []remote.Entry, _ error) {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return rounded, nil
		}
		if err != nil {
			return nil, err
		}
		e := remote.Entry{Path: within(h.Name), Mode: h.FileInfo().Mode(), ModTime: h.ModTime, Target: h.Linkname}
		if e.Path == "" {
			continue
		}
		if h.Typeflag == tar.TypeLink {
			e.SameAs = within(h.Linkname)
		}
		if err := sink.Put(e, archive); err != nil {
			return nil, fmt.Errorf("%.200q: %w", e.Path, err)
		}
		hasOwnTime := h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeDir
		if hasOwnTime && e.ModTime.Nanosecond() == 0 {
			rounded = append(rounded, e)
		}
	}
}

// maxStatTime bounds [handle.fetchTimes], which takes one call for each file.
const maxStatTime = 10 * time.Second

// fetchTimes gives files their exact times, which an engine cuts to the second in an archive. It takes the newest
// first. If time runs out, the older ones keep whole seconds, so that no two files change places.
func (h *handle) fetchTimes(ctx context.Context, rounded []remote.Entry, sink *remote.Sink) error {
	slices.SortFunc(rounded, func(a, b remote.Entry) int { return b.ModTime.Compare(a.ModTime) })
	deadline := time.Now().Add(maxStatTime)
	for i, e := range rounded {
		beginsSecond := i > 0 && !e.ModTime.Equal(rounded[i-1].ModTime)
		if beginsSecond && time.Now().After(deadline) {
			return nil
		}
		var found client.ContainerStatPathResult
		err := h.do(ctx, func() (err error) {
			found, err = h.api.ContainerStatPath(ctx, h.id, client.ContainerStatPathOptions{Path: h.spec.path(path.Join(remote.JobDir, e.Path))})
			return err
		})
		if err != nil || found.Stat.Mtime.Unix() != e.ModTime.Unix() {
			return ctx.Err() // the files are whole, and an engine that cannot tell more does not lose the job
		}
		if err := sink.SetTime(e.Path, found.Stat.Mtime); err != nil {
			return err
		}
	}
	return nil
}

// within drops the first name, which is that of the job's directory.
func within(name string) string {
	_, rest, _ := strings.Cut(strings.TrimSuffix(name, "/"), "/")
	return rest
}
