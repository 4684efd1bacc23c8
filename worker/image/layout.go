package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

const tagAnnotation = "org.opencontainers.image.ref.name"

// layout is a source in an OCI image layout's directory.
type layout string

// readLayout finds an image in an OCI layout's directory, by its digest or its tag.
func readLayout(ctx context.Context, ref Reference) (*contents, error) {
	if ref.pin != "" {
		return readImage(ctx, layout(ref.path), ref.pin)
	}
	file, err := openLocal(filepath.Join(ref.path, "index.json"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var index manifest
	if _, err := decode(file, v1.Hash{}, maxManifest, &index); err != nil {
		return nil, err
	}
	var tags []string
	entries := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		tags = append(tags, d.Annotations[tagAnnotation])
		return ref.tag != "" && d.Annotations[tagAnnotation] != ref.tag
	})
	if len(entries) == 0 {
		return nil, noSuchTag(tags)
	}
	// Without a tag they must be one image, or one image's platforms.
	isAnotherImage := func(d v1.Descriptor) bool {
		otherPlatform := d.Platform != nil && d.Annotations[tagAnnotation] == entries[0].Annotations[tagAnnotation]
		return d.Digest != entries[0].Digest && !otherPlatform
	}
	if slices.ContainsFunc(entries, isAnotherImage) {
		return nil, whichTag(tags)
	}
	digest, err := choosePlatform(entries)
	if err != nil {
		return nil, err
	}
	return readImage(ctx, layout(ref.path), digest)
}

func (l layout) open(_ context.Context, _, digest string) (io.ReadCloser, error) {
	return openLocal(filepath.Join(string(l), "blobs", strings.Replace(digest, ":", "/", 1)))
}

func noSuchTag(tags []string) error {
	return fmt.Errorf("%w: the tags there are %.200q", ErrNotFound, strings.Join(tags, " "))
}

func whichTag(tags []string) error {
	return invalid("there are several images, so add :TAG to choose one of %.200q", strings.Join(tags, " "))
}

// stamp changes whenever a local tag may stand for something else. It is empty for other references.
func (r Reference) stamp() (string, error) {
	if !r.Local() || r.pin != "" {
		return "", nil
	}
	path := r.path
	if r.scheme == layoutScheme {
		path = filepath.Join(path, "index.json")
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", localError(&fs.PathError{Op: "stat", Path: path, Err: err})
	}
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim.Nano()), nil
}

// openLocal opens only a regular file, and does not wait for a FIFO's writer.
func openLocal(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, invalid("%s is not a regular file", path)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, localError(err)
	}
	return file, nil
}

func localError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w: %w", ErrNotFound, err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
