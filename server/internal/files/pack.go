package files

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"math"
)

// packer writes entries to an archive, without their owners and special bits.
type packer struct {
	archive *TarWriter
	links   hardLinks
}

// add writes a file, a directory or a symbolic link to the archive. It leaves out any other kind.
func (p *packer) add(e found) error {
	switch e.info.Mode().Type() {
	case 0:
		return p.addFile(e)
	case fs.ModeDir:
		if e.name != "" {
			return p.archive.Add(newEntry(tar.TypeDir, e.name+"/", e.info), nil)
		}
	case fs.ModeSymlink:
		target, err := e.root.Readlink(e.local)
		if err != nil {
			return e.failed(err)
		}
		link := newEntry(tar.TypeSymlink, e.name, e.info)
		link.Linkname = portableTarget(e.jobDir, e.path, target)
		return p.archive.Add(link, nil)
	}
	return nil
}

func newEntry(kind byte, name string, info fs.FileInfo) *TarEntry {
	return &TarEntry{Header: tar.Header{
		Typeflag: kind,
		Name:     name,
		Mode:     int64(info.Mode().Perm()),
		ModTime:  info.ModTime(),
	}}
}

// addFile sends as many bytes as the file had when it was opened.
func (p *packer) addFile(e found) error {
	file, info, err := openFile(e.root, e.local)
	if errors.Is(err, errSpecial) {
		return nil
	}
	if err != nil {
		return e.failed(err)
	}
	defer file.Close()
	if first := p.links.earlier(e.jobDir, e.name, info); first != "" {
		link := newEntry(tar.TypeLink, e.name, info)
		link.Linkname = first
		return p.archive.Add(link, nil)
	}
	entry := newEntry(tar.TypeReg, e.name, info)
	entry.Size = info.Size()
	entry.extents, err = findExtents(file, info)
	if err != nil {
		return shrank(e.name)
	}
	var data io.Reader = io.NewSectionReader(file, 0, entry.Size)
	if entry.extents != nil {
		data = readExtents(file, entry.extents)
	}
	err = p.archive.Add(entry, data)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return shrank(e.name)
	}
	if err != nil || entry.extents == nil {
		return err
	}
	// What was cut from the end of a sparse file would have passed for a hole.
	after, err := file.Stat()
	if err == nil && after.Size() < entry.Size {
		return shrank(e.name)
	}
	return err
}

func shrank(name string) error {
	return badEntry(name, "shrank while it was being sent; fetch it when the job has ended")
}

// sizer adds up the data that a [packer] would write: no holes, and a file with several names once.
type sizer struct {
	bytes int64
	links hardLinks
}

func (s *sizer) add(e found) error {
	if e.info.Mode().IsRegular() && s.links.earlier(e.jobDir, e.name, e.info) == "" {
		s.bytes += min(dataSizeOf(e), math.MaxInt64-s.bytes)
	}
	return nil
}

// dataSizeOf returns the bytes of a file that are not holes. It leaves any error for the packer to meet.
func dataSizeOf(e found) int64 {
	if !mayHaveHoles(e.info) {
		return e.info.Size()
	}
	file, info, err := openFile(e.root, e.local)
	if err != nil {
		return e.info.Size()
	}
	defer file.Close()
	extents, err := findExtents(file, info)
	if err != nil || extents == nil {
		return info.Size()
	}
	return totalLength(extents)
}
