package client

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// holesKey is a PAX record that has the server make a hole of each page of zeros in a file.
const holesKey = "JOBD.holes"

type inode struct{ device, number uint64 }

// packer writes one upload's archive.
type packer struct {
	places map[string][]place // by [source.top]
	count  meter

	archive    *tar.Writer
	firstNames map[inode]string
}

func (p *packer) pack(w io.Writer, sources []source) error {
	buffered := bufio.NewWriterSize(w, 128<<10)
	p.archive = tar.NewWriter(buffered)
	p.firstNames = map[inode]string{}
	if err := walkSources(sources, p.add); err != nil {
		return err
	}
	if err := p.archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// add writes a file, a directory or a symbolic link to the archive. It leaves out any other kind.
func (p *packer) add(s source) error {
	// Only PAX keeps a time's fraction of a second.
	header := &tar.Header{
		Name:    s.name,
		Mode:    int64(s.info.Mode().Perm()),
		ModTime: s.info.ModTime(),
		Format:  tar.FormatPAX,
	}
	switch s.info.Mode().Type() {
	case 0:
		return p.addFile(s, header)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		target, err := os.Readlink(s.path)
		if err != nil {
			return err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = filepath.ToSlash(targetInJob(p.places[s.top], s, target))
	default:
		return nil
	}
	return p.archive.WriteHeader(header)
}

// addFile writes a regular file to the archive, or a hard link if an earlier name has the same inode.
func (p *packer) addFile(s source, header *tar.Header) error {
	id, shared := sharedInode(s.info)
	first := p.firstNames[id]
	if shared && first != "" {
		header.Typeflag = tar.TypeLink
		header.Linkname = first
		p.count.done += s.size()
		return p.archive.WriteHeader(header)
	}
	if shared {
		p.firstNames[id] = s.name
	}
	header.Typeflag = tar.TypeReg
	header.Size = s.size()
	if hasHoles(s.info) {
		header.PAXRecords = map[string]string{holesKey: "1"}
	}
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(io.MultiWriter(p.archive, &p.count), file, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the input %s shrank while it was being sent", s.path)
	}
	return err
}

// place is an absolute local path that is being sent, and where that will be in the job's directory.
type place struct{ local, name string }

// placesOf returns the places of the paths to send. Each path has two: as it was typed, and with its links resolved.
func placesOf(paths []string, top string) (places []place) {
	for _, path := range paths {
		name, _ := nameInJob(path) // resolveSources has reported any error
		name = filepath.Join(top, name)
		whole, _ := filepath.Abs(path)
		places = append(places, place{whole, name})
		if physical, err := filepath.EvalSymlinks(whole); err == nil {
			places = append(places, place{physical, name})
		}
	}
	return places
}

// targetInJob returns a relative target for a link that leads to something which is being sent, by a way that the
// job will not have: an absolute path, or one through a directory above. It returns any other target as it is.
func targetInJob(places []place, link source, target string) string {
	from := filepath.Dir(filepath.FromSlash(link.name))
	absolute := target
	if !filepath.IsAbs(target) {
		fromInJob, _ := filepath.Rel(filepath.Join(link.top, "."), from) // both are relative
		if filepath.IsLocal(filepath.Join(fromInJob, target)) {
			return target
		}
		absolute, _ = filepath.Abs(filepath.Join(filepath.Dir(link.path), target)) // as in placesOf
	}
	for _, sent := range places {
		below, err := filepath.Rel(sent.local, absolute)
		if err != nil || !filepath.IsLocal(below) {
			continue
		}
		if relative, err := filepath.Rel(from, filepath.Join(sent.name, below)); err == nil {
			return relative
		}
	}
	return target
}
