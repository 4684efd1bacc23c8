package depot

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"path"
	"strconv"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// offered marks the copies that jobs read, which must stay while those run.
const offered = "offered"

// LastRun returns the status of the attempt whose files a job has, or nil if none has run.
func LastRun(q *queue.Queue, job queue.Job) (*jobv1.JobStatus, error) {
	for status := job.GetStatus(); ; {
		if status.GetNode() != "" && status.GetStartedAt() != nil {
			return status, nil
		}
		earlier, err := q.Earlier(job, status.GetAttempt(), 1)
		if len(earlier) == 0 {
			return nil, err
		}
		status = earlier[0]
	}
}

// Results implements [Depot].
func (s *Shared) Results(ctx context.Context, job queue.Job, reader Reader) error {
	run, err := LastRun(s.Queue, job)
	if err != nil {
		return err
	} else if run == nil {
		return reader.Local(path.Join(s.cache.partial(), "none"))
	}
	archived := func() error {
		return s.archived(ctx, worker.ID{Job: job.GetId(), Attempt: int(run.GetAttempt())}, filesPart, reader.Local)
	}
	if run.GetNode() != s.Queue.Node {
		return s.Reach(ctx, run.GetNode(), worker.State(run.GetState()).Final(), reader.Remote, archived)
	} else if _, err := os.Lstat(s.Files.Dir(job.GetId())); err == nil {
		return reader.Local(s.Files.Dir(job.GetId()))
	} else if err := archived(); !errors.Is(err, archive.ErrMissing) {
		return err
	}
	return ErrLost
}

// WriteTar implements [Depot]. The size is not known ahead.
func (s *Shared) WriteTar(ctx context.Context, user string, array queue.Job, name string, begin func(int64) io.Writer) error {
	if _, err := files.In("", true, name); err != nil {
		return err
	}
	done, err := s.Files.TakeTurn(ctx, user)
	if err != nil {
		return err
	}
	defer done()
	out := &lazyTar{begin: begin}
	switch err := s.copyMembers(ctx, array, name, out); {
	case errors.Is(err, errUnwanted):
		return nil
	case err != nil:
		return err
	case out.TarWriter == nil:
		return files.NoMemberHas(name)
	}
	return out.Close()
}

// lazyTar begins at its first entry, so that an error before that can still be an answer.
type lazyTar struct {
	*files.TarWriter
	begin func(size int64) io.Writer
	// torn is set while an entry is incomplete, or a member is.
	torn bool
}

var errUnwanted = errors.New("only the headers are wanted")

func (t *lazyTar) add(entry *files.TarEntry, data io.Reader) error {
	t.torn = true
	if t.TarWriter == nil {
		w := t.begin(0)
		if w == nil {
			return errUnwanted
		}
		t.TarWriter = files.NewTarWriter(w)
	}
	return t.Add(entry, data)
}

func (s *Shared) copyMembers(ctx context.Context, array queue.Job, name string, out *lazyTar) error {
	for from := int64(0); ; {
		members, err := s.Queue.MembersFrom(array, from, 256)
		if len(members) == 0 {
			return err
		}
		for _, member := range members {
			from = member.GetIndex() + 1
			err := s.copyTar(ctx, member, name, strconv.FormatInt(member.GetIndex(), 10), out)
			if err != nil && (out.torn || !errors.Is(err, files.ErrNoFile) && connect.CodeOf(err) != connect.CodeNotFound) {
				return err
			}
		}
	}
}

// copyTar adds what is at a path in a job's directory to an archive, beneath a prefix.
func (s *Shared) copyTar(ctx context.Context, job queue.Job, name, prefix string, out *lazyTar) error {
	return s.Results(ctx, job, Reader{
		Local: func(dir string) error {
			source, err := files.In(dir, false, name)
			if err != nil {
				return err
			} else if out.torn {
				return fmt.Errorf("%w of job %s any longer", cluster.ErrUnreachable, job.GetId())
			}
			return through(func(w io.Writer) error { return source.WriteTar(ctx, func(int64) io.Writer { return w }) },
				func(r io.Reader) error { return out.addAll(r, name, prefix) })
		},
		Remote: func(peer *cluster.Peer) error {
			route := url.URL{Path: path.Join("/v1/jobs", job.GetId(), "files", name), RawQuery: "format=tar"}
			whole := path.Clean(name) == "."
			if whole {
				route.Path += "/"
			}
			response, err := peer.Fetch(ctx, http.MethodGet, route, nil)
			if whole && connect.CodeOf(err) == connect.CodeNotFound { // it ran there, so this is no member to pass over
				return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("the node of job %s does not give its files: %s", job.GetId(), err.Error()))
			} else if err != nil {
				return err
			}
			defer response.Body.Close()
			return out.addAll(peer.Body(ctx, response), name, prefix)
		},
	})
}

func (t *lazyTar) addAll(r io.Reader, name, prefix string) error {
	for in, first := files.NewTarReader(r), true; ; first = false {
		entry, err := in.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if first && prefix != "" && path.Clean(name) == "." { // which has no entry of its own
			top := tar.Header{Typeflag: tar.TypeDir, Name: prefix + "/", Mode: 0o755, ModTime: time.Now()}
			if err := t.add(&files.TarEntry{Header: top}, nil); err != nil {
				return err
			}
		}
		if err != nil {
			_, err = io.Copy(io.Discard, r) // a cut may come after a whole entry
			t.torn = t.torn && err != nil
			return err
		} else if prefix != "" {
			entry.Name = prefix + "/" + entry.Name
			if entry.Typeflag == tar.TypeLink {
				entry.Linkname = prefix + "/" + entry.Linkname
			}
		}
		if err := t.add(entry, in); err != nil {
			return err
		}
	}
}

// through has read take what write gives. The error is that of the one which failed first.
func through(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error)
	go func() {
		err := write(w)
		w.CloseWithError(err)
		written <- err
	}()
	err := read(r)
	r.CloseWithError(err)
	return cmp.Or(<-written, err)
}

// Offer implements [Depot]. The context must be for a user who may read the job.
func (s *Shared) Offer(ctx context.Context, id string) (dir string, _ error) {
	job, err := s.Queue.Find(id, "")
	if err != nil {
		return "", err
	} else if _, missing := os.Lstat(s.Files.Dir(id)); job.Node() == s.Queue.Node && job.GetStatus().GetStartedAt() != nil && missing == nil {
		return s.Files.Dir(id), s.Files.MakePortable(id, job.IsArray())
	}
	err = s.cache.with(ctx, id, offered, func(dir string) error { return s.gather(ctx, job, dir) }, func(copied string) error {
		dir = copied
		return nil
	})
	return dir, err
}

// gather copies a job's files, and gives them to its account, so that others may read what they could where it ran.
func (s *Shared) gather(ctx context.Context, job queue.Job, dir string) error {
	err := through(func(w io.Writer) (err error) {
		out := &lazyTar{TarWriter: files.NewTarWriter(w)}
		if job.IsArray() {
			err = s.copyMembers(ctx, job, ".", out)
		} else if err = s.copyTar(ctx, job, ".", "", out); errors.Is(err, files.ErrNoFile) { // it never ran
			err = nil
		}
		return cmp.Or(err, out.Close())
	}, func(r io.Reader) error { return s.Files.Unpack(dir, r) })
	if err != nil {
		return err
	} else if err := s.Queue.Detail(&job); err != nil {
		return err
	}
	name := job.GetRequest().GetRunAs()
	if name == "" { // a job on a remote machine names no account, and its files were fetched for its owner's
		name, err = s.Account(job.GetOwner())
		if err != nil {
			return err
		}
	}
	account, err := user.Lookup(name)
	if err != nil {
		return nil //nolint:nilerr // no job here has it
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	return files.Give(dir, uid, gid)
}
