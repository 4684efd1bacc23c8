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

	"github.com/jobd/jobd/worker/internal/far"
)

// top is the directory in the container's root that holds the job's. It is root's, so the job cannot move those.
const top = "jobd"

func (s *session) path(name string) string {
	if s.windows {
		return `C:\` + top + `\` + name
	}
	return path.Join("/", top, name)
}

// send starts over when the link breaks.
func (s *session) send(ctx context.Context) error {
	root := "/"
	if s.windows {
		root = `C:\`
	}
	return s.do(ctx, func() error {
		archive, packing := io.Pipe()
		packed := make(chan error, 1)
		go func() {
			err := s.pack(packing)
			packing.CloseWithError(err)
			packed <- err
		}()
		_, err := s.api.CopyToContainer(ctx, s.id, client.CopyToContainerOptions{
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

func (s *session) pack(to io.Writer) error {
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
	return cmp.Or(s.Walk(func(e far.Entry, content io.ReadSeeker) error {
		err := archive.WriteHeader(header(e))
		if err == nil && content != nil && e.SameAs == "" {
			_, err = io.Copy(archive, content)
		}
		return err
	}), archive.Close())
}

// header gives the job its directory. Its inputs stay root's, for it to read and no more.
func header(e far.Entry) *tar.Header {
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
		h.Mode = h.Mode | 0o700
	case e.Mode.Type() == fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
	case e.SameAs != "":
		h.Typeflag = tar.TypeLink
		h.Linkname = path.Join(top, e.SameAs)
		h.Size = 0
	}
	first, _, _ := strings.Cut(e.Path, "/")
	if first == far.JobDir {
		h.Uid = nobody
		h.Gid = nobody
	} else {
		h.Mode = 0o444 | h.Mode&0o100>>6*0o111
	}
	return h
}

func (s *session) Fetch(ctx context.Context, sink *far.Sink) error {
	sink.RemoteDirs = []string{s.path(far.JobDir)}
	var rounded []far.Entry
	err := s.do(ctx, func() error {
		if err := sink.Reset(); err != nil {
			return err
		}
		copied, err := s.api.CopyFromContainer(ctx, s.id, client.CopyFromContainerOptions{SourcePath: s.path(far.JobDir)})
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
	return s.fetchTimes(ctx, rounded, sink)
}

// unpack returns the files and directories whose times came without a fraction of a second.
func unpack(archive *tar.Reader, sink *far.Sink) (rounded []far.Entry, _ error) {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return rounded, nil
		}
		if err != nil {
			return nil, err
		}
		e := far.Entry{Path: within(h.Name), Mode: h.FileInfo().Mode(), ModTime: h.ModTime, Target: h.Linkname}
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

// maxStatTime bounds [session.fetchTimes], which takes one call for each file.
const maxStatTime = 10 * time.Second

// fetchTimes gives files their exact times, which an engine cuts to the second in an archive. It takes the newest
// first. If time runs out, the older ones keep whole seconds, so that no two files change places.
func (s *session) fetchTimes(ctx context.Context, rounded []far.Entry, sink *far.Sink) error {
	slices.SortFunc(rounded, func(a, b far.Entry) int { return b.ModTime.Compare(a.ModTime) })
	deadline := time.Now().Add(maxStatTime)
	for i, e := range rounded {
		beginsSecond := i > 0 && !e.ModTime.Equal(rounded[i-1].ModTime)
		if beginsSecond && time.Now().After(deadline) {
			return nil
		}
		var found client.ContainerStatPathResult
		err := s.do(ctx, func() (err error) {
			found, err = s.api.ContainerStatPath(ctx, s.id, client.ContainerStatPathOptions{Path: s.path(path.Join(far.JobDir, e.Path))})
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
