package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// archive is a file that `docker save` wrote. The old style and the new both have a manifest.json.
// Package tarball would not verify it, nor bound what it reads.
type archive struct {
	path    string
	members map[string]member
}

// member is where one file is in a tar archive.
type member struct {
	offset, size int64
	link         string // a repeated layer is a link to its first copy
}

// saved is an image in manifest.json.
type saved struct {
	Config           string
	RepoTags, Layers []string
}

// readArchive finds an image in an archive that docker save has written.
func readArchive(ref Reference) (*contents, error) {
	a := &archive{path: ref.path, members: map[string]member{}}
	if err := a.scan(); err != nil {
		return nil, err
	}
	var images []saved
	if _, err := a.decode("manifest.json", maxManifest, &images); err != nil {
		return nil, err
	}
	if ref.pin == "" {
		var err error
		images, err = chooseSaved(images, ref.tag)
		if err != nil {
			return nil, err
		}
	}
	for _, image := range images {
		var c configuration
		digest, err := a.decode(image.Config, maxConfig, &c)
		if err != nil {
			return nil, err
		}
		if ref.pin != "" && digest != ref.pin {
			continue
		}
		var layers []blob
		for _, name := range image.Layers {
			m, err := a.find(name)
			if err != nil {
				return nil, err
			}
			layers = append(layers, blob{
				size: m.size,
				open: func(context.Context) (io.ReadCloser, error) { return a.open(m) },
			})
		}
		return c.contents(digest, layers)
	}
	return nil, fmt.Errorf("%w: the archive does not hold %s", ErrNotFound, ref.pin)
}

// chooseSaved picks the one image that has a tag. The tag may be given with its repository, or alone.
func chooseSaved(images []saved, tag string) ([]saved, error) {
	var tags []string
	want, _ := Parse(tag)
	images = slices.DeleteFunc(images, func(image saved) bool {
		tags = append(tags, image.RepoTags...)
		return tag != "" && !slices.ContainsFunc(image.RepoTags, func(text string) bool {
			has, err := Parse(text)
			return err == nil && (has == want || has.tag == tag)
		})
	})
	if len(images) == 0 {
		return nil, noSuchTag(tags)
	}
	if len(images) > 1 {
		return nil, whichTag(tags)
	}
	return images, nil
}

// scan notes where each file of the archive is, so that any can be read without unpacking the rest.
func (a *archive) scan() error {
	file, err := openLocal(a.path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader := tar.NewReader(file)
	for len(a.members) < maxArchiveMembers {
		h, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return invalid("it is not a whole tar archive; if it is compressed, decompress it first")
		}
		m := member{size: h.Size}
		m.offset, err = file.Seek(0, io.SeekCurrent)
		if err != nil {
			return localError(err)
		}
		switch h.Typeflag {
		case tar.TypeSymlink:
			m.link = path.Join(path.Dir(h.Name), h.Linkname)
		case tar.TypeLink:
			m.link = h.Linkname
		}
		a.members[path.Clean(h.Name)] = m
	}
	return fmt.Errorf("%w: the archive has more than the limit of %d files", ErrTooLarge, maxArchiveMembers)
}

const maxArchiveMembers = 1 << 16

func (a *archive) find(name string) (member, error) {
	m, ok := a.members[path.Clean(name)]
	if m.link != "" {
		m, ok = a.members[path.Clean(m.link)]
	}
	if !ok || m.link != "" {
		return m, invalid("the archive has no file %.100q; make it with `docker save`", name)
	}
	return m, nil
}

func (a *archive) open(m member) (io.ReadCloser, error) {
	file, err := openLocal(a.path)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, m.offset, m.size), file}, nil
}

func (a *archive) decode(name string, limit int64, into any) (digest string, err error) {
	m, err := a.find(name)
	if err != nil {
		return "", err
	}
	body, err := a.open(m)
	if err != nil {
		return "", err
	}
	defer body.Close()
	return decode(body, v1.Hash{}, limit, into)
}
