package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker/nss"
)

const (
	// offeredPart names the copies that jobs read, which must stay for as long as those jobs run.
	offeredPart = "offered"
	// membersPerCopy is how many of an array's members are read from the queue at once, to copy their files.
	membersPerCopy = 256
)

// sharedResults is the [Results] of a cluster. A job's files are on the node that last ran it, and perhaps in the archive.
type sharedResults struct {
	config  Config
	archive *archived
}

// lastRun returns the status of the attempt whose files a job has, or nil if no attempt has run on a node.
func lastRun(jobs *queue.Jobs, j queue.Job) (*job.Status, error) {
	for number := j.Attempt(); number > 0; number-- {
		status, err := jobs.AttemptStatus(j, number)
		if err != nil {
			return nil, err
		}
		if status.GetNode() != "" && status.GetStartedAt() != nil {
			return status, nil
		}
	}
	return nil, nil
}

func (s *sharedResults) Read(ctx context.Context, j queue.Job, reader Reader) error {
	run, err := lastRun(s.config.Queue.Jobs, j)
	if err != nil {
		return err
	}
	if run == nil {
		return reader.Local(filepath.Join(s.archive.cache.scratchDir(), "none")) // which does not exist
	}
	fromArchive := func() error { return s.archive.readPart(ctx, j.AttemptID(run.GetAttempt()), filesPart, reader.Local) }
	if s.config.Peers.IsOther(run.GetNode()) {
		return s.archive.readElsewhere(ctx, s.config.Peers, run.GetNode(), job.IsFinal(run.GetState()), reader.Remote, fromArchive)
	}
	if s.isOnDisk(j) {
		return reader.Local(s.config.Files.Dir(j.ID))
	}
	if err := fromArchive(); !errors.Is(err, archive.ErrMissing) {
		return err
	}
	return ErrLost
}

func (s *sharedResults) isOnDisk(j queue.Job) bool {
	_, err := os.Lstat(s.config.Files.Dir(j.ID))
	return err == nil
}

func (s *sharedResults) List(ctx context.Context, j queue.Job, name string) (*jobv1.ListJobFilesResponse, error) {
	if j.IsArray() {
		return s.listArray(ctx, j, name)
	}
	var listing *jobv1.ListJobFilesResponse
	err := s.Read(ctx, j, Reader{
		Local: func(dir string) (err error) {
			listing, err = listDir(j, dir, name)
			return err
		},
		Remote: func(peer *cluster.Peer) (err error) {
			listing, err = peer.Jobs.ListJobFiles(ctx, &jobv1.ListJobFilesRequest{Id: j.ID, RawPath: []byte(name)})
			return peer.Explain(ctx, err)
		},
	})
	return listing, err
}

// listArray makes up an array's directory from the queue, since its members' directories are on several nodes.
func (s *sharedResults) listArray(ctx context.Context, array queue.Job, name string) (*jobv1.ListJobFilesResponse, error) {
	source, err := files.InMembers("", name)
	if err != nil {
		return nil, err
	}
	index, rest, _ := strings.Cut(source.Path(), "/")
	if index == "." {
		return s.listMembers(array)
	}
	member, err := s.config.Queue.Jobs.Get(array.ID + "." + index)
	if errors.Is(err, queue.ErrNotFound) {
		return nil, fmt.Errorf("%w: %.200q", files.ErrNoFile, name)
	}
	if err != nil {
		return nil, err
	}
	return s.List(ctx, member, rest)
}

func (s *sharedResults) listMembers(array queue.Job) (*jobv1.ListJobFilesResponse, error) {
	indexes, err := s.config.Queue.Members.Claimed(array, files.MaxListed+1)
	listing := &jobv1.ListJobFilesResponse{Truncated: len(indexes) > files.MaxListed}
	for _, index := range indexes[:min(len(indexes), files.MaxListed)] {
		listing.Files = append(listing.Files, &jobv1.JobFile{
			Name: strconv.FormatInt(index, 10),
			Kind: jobv1.JobFile_KIND_DIRECTORY,
		})
	}
	return listing, err
}

// WriteTar does not know the size ahead, and gives 0 for it.
func (s *sharedResults) WriteTar(ctx context.Context, user string, array queue.Job, name string, begin func(int64) io.Writer) error {
	if _, err := files.InMembers("", name); err != nil {
		return err
	}
	done, err := s.config.Files.TakeTurn(ctx, user)
	if err != nil {
		return err
	}
	defer done()

	out := &joinedTar{begin: begin}
	err = s.copyMembers(ctx, array, name, out)
	switch {
	case errors.Is(err, errOnlyHeaders):
		return nil
	case err != nil:
		return err
	case out.writer == nil:
		return files.NoMemberHas(name)
	}
	return out.writer.Close()
}

// copyMembers passes over the members that lack the path.
func (s *sharedResults) copyMembers(ctx context.Context, array queue.Job, name string, out *joinedTar) error {
	for member, err := range s.config.Queue.Members.From(array, 0, membersPerCopy) {
		if err != nil {
			return err
		}
		err = s.copyJob(ctx, member, name, strconv.FormatInt(member.Member.Index, 10), out)
		lacksPath := errors.Is(err, files.ErrNoFile) || connect.CodeOf(err) == connect.CodeNotFound
		if err != nil && (out.torn || !lacksPath) {
			return err
		}
	}
	return nil
}

// copyJob adds what is at a path in a job's directory to a tar archive, beneath a prefix.
func (s *sharedResults) copyJob(ctx context.Context, j queue.Job, name, prefix string, out *joinedTar) error {
	isWhole := path.Clean(name) == "."
	add := func(r io.Reader) error { return out.addArchive(r, prefix, isWhole) }
	return s.Read(ctx, j, Reader{
		Local: func(dir string) error {
			source, err := files.In(dir, name)
			if err != nil {
				return err
			}
			if out.torn { // the job's node went away in the middle, and what it has sent cannot be taken back
				return fmt.Errorf("%w of job %s any longer", cluster.ErrUnreachable, j.ID)
			}
			return pipe(func(w io.Writer) error { return source.WriteTar(ctx, func(int64) io.Writer { return w }) }, add)
		},
		Remote: func(peer *cluster.Peer) error {
			route := url.URL{Path: path.Join("/v1/jobs", j.ID, "files", name), RawQuery: "format=tar"}
			if isWhole {
				route.Path += "/"
			}
			response, err := peer.Fetch(ctx, http.MethodGet, route, nil)
			if isWhole && connect.CodeOf(err) == connect.CodeNotFound { // the job ran there, so it is no member to pass over
				refusal := fmt.Errorf("the node of job %s does not give its files: %s", j.ID, err.Error())
				return connect.NewError(connect.CodeFailedPrecondition, refusal)
			}
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return add(peer.Body(ctx, response))
		},
	})
}

// Offer needs a context whose [cluster.Caller] may read the job.
func (s *sharedResults) Offer(ctx context.Context, j queue.Job) (string, error) {
	ranHere := j.Node() != "" && !s.config.Peers.IsOther(j.Node()) && j.Status.GetStartedAt() != nil
	if ranHere && s.isOnDisk(j) {
		return s.config.Files.Dir(j.ID), s.config.Files.MakePortable(j.ID, j.IsArray())
	}
	name := copyName{j.ID, offeredPart}
	gather := func(dir string) error { return s.gather(ctx, j, dir) }
	err := s.archive.cache.with(ctx, name, gather, func(string) error { return nil })
	return s.archive.cache.path(name), err
}

// gather copies a job's files into a directory.
func (s *sharedResults) gather(ctx context.Context, j queue.Job, dir string) error {
	write := func(w io.Writer) error {
		out := &joinedTar{writer: files.NewTarWriter(w)}
		if j.IsArray() {
			return cmp.Or(s.copyMembers(ctx, j, ".", out), out.writer.Close())
		}
		err := s.copyJob(ctx, j, ".", "", out)
		if errors.Is(err, files.ErrNoFile) { // the job never ran
			err = nil
		}
		return cmp.Or(err, out.writer.Close())
	}
	if err := pipe(write, func(r io.Reader) error { return s.config.Files.Unpack(dir, r) }); err != nil {
		return err
	}
	return s.giveToAccount(j, dir)
}

// giveToAccount gives a copy of a job's files to the job's account, so that other jobs may read here just what they
// could where it ran.
func (s *sharedResults) giveToAccount(j queue.Job, dir string) error {
	name, err := s.accountOf(j)
	if err != nil {
		return err
	}
	account, err := nss.Lookup(name)
	if err != nil {
		return nil //nolint:nilerr // no job on this node has that account
	}
	return files.Give(dir, account.UID, account.GID)
}

// accountOf returns the name of the account that a job's files belong to.
func (s *sharedResults) accountOf(j queue.Job) (string, error) {
	details, err := s.config.Queue.Jobs.Details(j)
	if err != nil {
		return "", err
	}
	if name := details.Spec.Request.GetRunAs(); name != "" {
		return name, nil
	}
	// A job on a remote machine names no account, and its files were fetched for its owner's.
	p := s.config.Policy()
	owner, err := p.Find(j.Owner)
	if err != nil && !errors.Is(err, policy.ErrDenied) { // a user who has gone has the default account
		return "", err
	}
	return p.Account(owner), nil
}
