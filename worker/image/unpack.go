package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxEntries = 1 << 20
	// maxOverhead bounds what a layer's stream holds besides its entries, which would be a bomb that takes no room.
	maxOverhead = 16 << 20

	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// unpack makes dir from a whole tar stream, as an overlay's layer above lowers (lowest first).
//
// The usual libraries cannot count the room that a layer takes while they write it, and do not look in
// lower layers for a hard link's file.
func unpack(ctx context.Context, stream io.Reader, dir string, lowers []string, room *room) (err error) {
	t := &tree{room: room, buffer: make([]byte, 256<<10)}
	defer func() {
		if closing := t.close(); err == nil {
			err = closing
		}
	}()
	if err := t.open(ctx, dir, lowers); err != nil {
		return err
	}
	allowance := int64(maxOverhead)
	bounded := readerFunc(func(p []byte) (int, error) {
		n, err := stream.Read(p)
		allowance -= int64(n)
		if allowance < 0 {
			return 0, fmt.Errorf("%w: a layer has more than %s of padding and headers", ErrTooLarge, bytesText(maxOverhead))
		}
		return n, err
	})
	entries := tar.NewReader(bounded)
	for range maxEntries + 1 {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, bounded) // the diff ID covers the padding
			return damaged(err)
		}
		if err != nil {
			return damaged(err)
		}
		allowance += block
		err = t.apply(h, readerFunc(func(p []byte) (int, error) {
			allowance += int64(len(p)) // an entry's content takes room, so it is no overhead
			n, err := entries.Read(p)
			allowance -= int64(len(p) - n)
			return n, err
		}))
		if errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.EMLINK) {
			err = invalid("a name is too long, or a file has too many links")
		}
		if errors.Is(err, ErrInvalid) {
			return fmt.Errorf("%w, at %.100q", err, h.Name)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: a layer has more than the limit of %d files", ErrTooLarge, maxEntries)
}

// apply applies one entry of a layer: a file, a link, or a whiteout that hides what the lower layers have.
func (t *tree) apply(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, name, err := split(h.Name)
	if err != nil || strings.Contains("/"+dir, "/"+whiteoutPrefix) { // those are AUFS's own directories
		return err
	}
	if name == "." && h.Typeflag != tar.TypeDir {
		return invalid("its root is not a directory")
	}
	if name == "." {
		return t.setRoot(h)
	}
	if err := t.walk(dir); err != nil {
		return err
	}
	if name == opaqueMarker {
		return t.hideAll()
	}
	if hidden, ok := strings.CutPrefix(name, whiteoutPrefix); ok {
		return t.hide(hidden)
	}
	switch h.Typeflag {
	case tar.TypeLink:
		return t.link(dir, name, h.Linkname)
	case tar.TypeChar, tar.TypeBlock:
		// A device is left out, but still takes the place of what was there.
		if err := t.clear(name); err != nil {
			return err
		}
		return t.hide(name)
	}
	return t.create(name, h, content)
}

// split divides a path of a tar entry into its directory and name. An absolute path is relative to the image's root.
func split(full string) (dir, name string, err error) {
	clean := path.Clean(strings.TrimLeft(full, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", "", invalid("a path climbs out of the image")
	}
	if len(clean) >= unix.PathMax {
		return "", "", unix.ENAMETOOLONG
	}
	return path.Dir(clean), path.Base(clean), nil
}

// hide applies a whiteout, which concerns only the lower layers.
func (t *tree) hide(name string) error {
	if name == "" || name == "." || name == ".." {
		return invalid("a whiteout names no file")
	}
	// A whiteout with nothing beneath it can show in a listing.
	if lower, err := t.below(name); lower == nil {
		return err
	}
	own, err := t.stat(t.current().fd, name)
	if own.is(unix.S_IFDIR) {
		return makeOpaque(t.current().fd, name)
	}
	if own != nil || err != nil {
		return err
	}
	if err := t.room.take(entryCost); err != nil {
		return err
	}
	return unix.Mknodat(t.current().fd, name, unix.S_IFCHR, 0)
}

// hideAll hides all that the lower layers have in the current directory.
func (t *tree) hideAll() error {
	d := t.current()
	if len(t.stack) > 1 {
		d.lowers = nil
		return makeOpaque(d.fd, ".")
	}
	// An overlay ignores the attribute on a layer's root.
	for _, root := range d.lowers {
		if err := eachName(root, t.hide); err != nil {
			return err
		}
	}
	return nil
}

// eachName calls do with each name in a directory.
func eachName(dir int, do func(string) error) error {
	fd, err := openDirectory(dir, ".")
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	for {
		names, err := file.Readdirnames(1)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := do(names[0]); err != nil {
			return err
		}
	}
}

func makeOpaque(dir int, name string) error {
	fd, err := openDirectory(dir, name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsetxattr(fd, opaqueAttribute, []byte("y"), 0)
}

// link makes a hard link. A lower layer's file is first copied into this one, as an overlay would
// do: other images share the original, and must not see its count of links change.
func (t *tree) link(dir, name, target string) error {
	targetDir, targetName, err := split(target)
	if err != nil {
		return err
	}
	if err := t.walk(targetDir); err != nil {
		return err
	}
	e, own, err := t.find(targetName)
	switch {
	case err != nil:
		return err
	case e == nil || e.is(unix.S_IFDIR):
		return invalid("a hard link leads to %.100q, which is not a file of the image", target)
	case !own:
		if err := t.copyUp(targetName, e); err != nil {
			return err
		}
	}
	targetPath := path.Join(t.current().path, targetName)
	from, err := openDirectory(t.current().fd, ".")
	if err != nil {
		return err
	}
	defer unix.Close(from)
	err = t.walk(dir)
	if err != nil {
		return err
	}
	linkPath := path.Join(t.current().path, name)
	if linkPath == targetPath {
		return nil
	}
	if strings.HasPrefix(targetPath, linkPath+"/") {
		return invalid("a hard link replaces the directory that holds its file")
	}
	if err := t.clear(name); err != nil {
		return err
	}
	if err := t.room.take(entryCost); err != nil {
		return err
	}
	return unix.Linkat(from, targetName, t.current().fd, name, 0)
}
