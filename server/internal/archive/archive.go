// Package archive is the storage that all of a cluster's nodes share: a directory, or an S3 bucket.
// Package artifacts decides what goes into it.
//
// Format version 1 has these objects. Each but the first is a tar archive, and none changes once it is there.
//
//	v1/cluster                        the cluster's id
//	v1/uploads/USER/NAME/N-X.tar      one PUT to an upload; USER is a hash
//	v1/inputs/UUID.tar                a job's inputs
//	v1/jobs/UUID/ID.ATTEMPT.log.tar   an attempt's record, output, trace and usage
//	v1/jobs/UUID/ID.ATTEMPT.files.tar its $JOB_DIR
package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"time"
)

const (
	versionPrefix = "v1/"
	clusterKey    = "cluster"
)

var (
	// ErrMissing is the error for an object that is not there.
	ErrMissing = errors.New("it is not in the archive")
	// ErrUnavailable is any other error of the storage. Its text leaves out the cause, which may name hosts.
	ErrUnavailable = errors.New("the archive is unavailable")
)

// Object is an entry of a listing.
type Object struct {
	Key     string
	Size    int64
	ModTime time.Time
}

// bucket is a kind of storage. Its keys are relative to [versionPrefix], and its prefixes end in a slash.
type bucket interface {
	// put stores all that body yields, durably. After an error it has stored nothing.
	put(ctx context.Context, key string, body io.Reader) error
	// get and stat return [ErrMissing] for an object that is not there.
	get(ctx context.Context, key string) (io.ReadCloser, error)
	stat(ctx context.Context, key string) error
	// list calls visit for each object beneath a prefix, in order, until that returns false.
	list(ctx context.Context, prefix string, visit func(Object) bool) error
	// delete and deleteAll succeed if there is nothing to delete.
	delete(ctx context.Context, key string) error
	deleteAll(ctx context.Context, prefix string) error
}

// Archive is safe for concurrent use.
type Archive struct {
	// Dir is the archive's directory, or empty for an S3 bucket.
	Dir string
	// Failed is called with the cause of each [ErrUnavailable].
	Failed func(error)

	bucket bucket
	// unverified holds the cluster's id for as long as [Archive.Claim] has not confirmed it.
	unverified atomic.Pointer[string]
}

// Open takes an absolute path, a file:// URL or an s3:// URL.
func Open(ctx context.Context, location string) (*Archive, error) {
	if filepath.IsAbs(location) {
		return openDirectory(location)
	}
	parsed, err := url.Parse(location)
	switch {
	case err == nil && parsed.Scheme == "file" && parsed.Host == "" && filepath.IsAbs(parsed.Path):
		return openDirectory(parsed.Path)
	case err == nil && parsed.Scheme == "s3" && parsed.Host != "":
		return openS3(ctx, parsed)
	}
	return nil, errors.New("give an absolute path, or a URL such as s3://BUCKET/PREFIX?region=REGION")
}

func newArchive(b bucket, dir string) *Archive {
	return &Archive{Dir: dir, Failed: func(error) {}, bucket: b}
}

// classify turns an error of the storage into [ErrMissing], [ErrUnavailable] or the context's own.
func (a *Archive) classify(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrMissing):
		return ErrMissing
	}
	a.Failed(err)
	return ErrUnavailable
}

// errPutAborted ends the pipe between a Put's fill and the storage, for the side that has not failed.
var errPutAborted = errors.New("the upload to the archive was aborted")

// Put stores what fill writes, durably. After an error, nothing is stored.
func (a *Archive) Put(ctx context.Context, key string, fill func(io.Writer) error) error {
	if cluster := a.unverified.Load(); cluster != nil {
		if err := a.Claim(ctx, *cluster, false); err != nil {
			return a.classify(ctx, err)
		}
	}

	reader, writer := io.Pipe()
	stored := make(chan error, 1)
	go func() {
		stored <- a.bucket.put(ctx, key, reader)
		reader.CloseWithError(errPutAborted)
	}()
	fillErr := fill(writer)
	storageEndedFirst := len(stored) > 0
	if fillErr != nil && !storageEndedFirst {
		// Not fillErr itself: if that were io.EOF, the storage would keep a truncated object.
		writer.CloseWithError(errPutAborted)
		<-stored //nolint:errcheck // it is that abort
		return fillErr
	}
	_ = writer.Close()
	return a.classify(ctx, <-stored)
}

// Get calls read with an object. A failure of the storage outranks the error that read returns.
func (a *Archive) Get(ctx context.Context, key string, read func(io.Reader) error) error {
	body, err := a.bucket.get(ctx, key)
	if err != nil {
		return a.classify(ctx, err)
	}
	defer body.Close()
	watched := &failureRecorder{reader: body}
	err = read(watched)
	if watched.failure != nil {
		return a.classify(ctx, watched.failure)
	}
	return err
}

// failureRecorder is a reader that remembers its error.
type failureRecorder struct {
	reader  io.Reader
	failure error
}

func (r *failureRecorder) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && err != io.EOF { // a wrapped EOF is a broken connection
		r.failure = err
	}
	return n, err
}

// Has reports whether an object is there.
func (a *Archive) Has(ctx context.Context, key string) (bool, error) {
	err := a.classify(ctx, a.bucket.stat(ctx, key))
	if errors.Is(err, ErrMissing) {
		return false, nil
	}
	return err == nil, err
}

// List yields the objects beneath a prefix that ends in a slash, in order.
// In a directory it also yields unfinished objects, whose keys end in .tmp.
func (a *Archive) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		err := a.bucket.list(ctx, prefix, func(object Object) bool { return yield(object, nil) })
		if err != nil {
			yield(Object{}, a.classify(ctx, err))
		}
	}
}

// Delete removes an object, if it is there.
func (a *Archive) Delete(ctx context.Context, key string) error {
	return a.classify(ctx, a.bucket.delete(ctx, key))
}

// DeleteAll removes the objects beneath a prefix that ends in a slash.
func (a *Archive) DeleteAll(ctx context.Context, prefix string) error {
	return a.classify(ctx, a.bucket.deleteAll(ctx, prefix))
}

// Claim checks that the archive belongs to a cluster. With first, it marks an unused archive as that cluster's.
// If the check fails, [Archive.Put] repeats it before it stores anything.
func (a *Archive) Claim(ctx context.Context, cluster string, first bool) error {
	owner, err := a.owner(ctx)
	if err == nil && owner == cluster {
		a.unverified.Store(nil)
		return nil
	}
	if !first {
		a.unverified.Store(&cluster)
	}
	switch {
	case errors.Is(err, ErrMissing) && first:
		return a.Put(ctx, clusterKey, func(w io.Writer) error {
			_, err := io.WriteString(w, cluster)
			return err
		})
	case errors.Is(err, ErrMissing):
		return fmt.Errorf("it lacks %s%s, so it is not the one that the other nodes use; a directory must be shared by them all",
			versionPrefix, clusterKey)
	case err != nil:
		return err
	}
	return errors.New("it is another cluster's; give each a directory or a prefix of its own")
}

// owner returns the id of the cluster that has claimed the archive.
func (a *Archive) owner(ctx context.Context) (string, error) {
	var id []byte
	err := a.Get(ctx, clusterKey, func(r io.Reader) (err error) {
		id, err = io.ReadAll(io.LimitReader(r, 1<<10))
		return err
	})
	return string(id), err
}
