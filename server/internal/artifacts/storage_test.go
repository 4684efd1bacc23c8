package artifacts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

func (v view) put(ctx context.Context, upload, name, content string, limit int64) error {
	return v.storage.Inputs.Stage(ctx, files.Target{User: "ann", Name: upload, Limit: limit}, func(to files.Target) error {
		return v.config.Files.Uploads.PutFile(to, files.File{Name: name, Size: -1}, strings.NewReader(content))
	})
}

func (v view) inputs(ctx context.Context, id string) (found string, _ error) {
	err := v.storage.Inputs.Read(ctx, id, func(dir string) error {
		found = tree(dir)
		return nil
	})
	return found, err
}

func TestAnUploadBecomesInputsThatOutliveItAndTheirFirstJob(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		ctx, inputs := t.Context(), r.storage.Inputs
		must(0, errors.Join(r.put(ctx, "u", "a", "old", 0), r.put(ctx, "u", "d/b", "2", 0), r.put(ctx, "u", "a", "1", 0)))
		must(0, errors.Join(inputs.Adopt(ctx, "ann", "u", "first"), inputs.Discard(ctx, "ann", "u"), inputs.Share(ctx, "first", "second")))
		must(0, r.storage.Remove(ctx, "first"))
		if got := must(r.inputs(ctx, "second")); got != "a=1 d/b=2" {
			t.Errorf("got %q", got)
		}
		for _, user := range []string{"ann", "bob"} {
			if err := inputs.Adopt(ctx, user, "u", "third"); !errors.Is(err, files.ErrNoUpload) {
				t.Errorf("for %s, got %v", user, err)
			}
		}
	})
}

func TestAnUploadMayComeThroughAnyNodeButCountsOnce(t *testing.T) {
	r := newNode(t)
	ctx, other := t.Context(), r.otherNode()
	must(0, errors.Join(r.put(ctx, "u", "a", "1", 0), other.put(ctx, "u", "b", "2", 0)))
	if err := other.put(ctx, "v", "c", strings.Repeat("3", 1000), 4096); !errors.Is(err, files.ErrLimit) {
		t.Errorf("past the limit, got %v", err)
	}
	must(0, r.storage.Inputs.Adopt(ctx, "ann", "u", "id"))
	if got := must(other.inputs(ctx, "id")); got != "a=1 b=2" {
		t.Errorf("got %q", got)
	}
}

func TestAnUploadThatHasLostAPartIsNotTakenForWhole(t *testing.T) {
	r := newNode(t)
	must(0, errors.Join(r.put(t.Context(), "u", "a", "1", 0), r.put(t.Context(), "u", "b", "2", 0)))
	must(0, r.bucket.Delete(t.Context(), r.archivedKeys()[0]))
	if err := r.storage.Inputs.Adopt(t.Context(), "ann", "u", "id"); !errors.Is(err, files.ErrNoUpload) {
		t.Errorf("got %v", err)
	}
}

func TestAnArraysFilesAreListedPackedAndOffered(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		j := r.run(`echo $0 >all; test $0 = .1 || echo $0 >some`, array(2))
		v := r.view
		if r.bucket != nil {
			v = r.otherNode()
		}
		names := func(path string) (found []string) {
			for _, file := range must(v.storage.Results.List(ctx, j, path)).GetFiles() {
				found = append(found, file.GetName())
			}
			return found
		}
		if top, member := names(""), names("2"); fmt.Sprint(top, member) != "[1 2] [all some]" {
			t.Errorf("listed %q and %q", top, member)
		}

		var packed bytes.Buffer
		must(0, v.storage.Results.WriteTar(ctx, "ann", j, "some", func(int64) io.Writer { return &packed }))
		unpacked := t.TempDir()
		must(0, r.Files.Unpack(unpacked, &packed))
		offered := must(v.storage.InputDir(ctx, job.Spec{}, j.ID))
		if tree(unpacked) != "2/some=.2" || tree(offered) != "1/all=.1 2/all=.2 2/some=.2" {
			t.Errorf("packed %q, and offered %q", tree(unpacked), tree(offered))
		}
		if err := v.storage.Results.WriteTar(ctx, "ann", j, "none", func(int64) io.Writer { return io.Discard }); !errors.Is(err, files.ErrNoFile) {
			t.Errorf("a path that no member has gave %v", err)
		}
	})
}

func TestOutputOutlivesItsNodeOnlyInTheArchive(t *testing.T) {
	r := newNode(t)
	j := r.run("echo one; echo two", job.Spec{})
	if got := must(r.otherNode().output(t.Context(), j, worker.OutputOptions{TailLines: new(int64(1))})); got != "two\n" {
		t.Errorf("got %q", got)
	}
	must(0, r.bucket.DeleteAll(t.Context(), "jobs/"))
	if _, err := r.otherNode().output(t.Context(), j, worker.OutputOptions{}); !errors.Is(err, cluster.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func TestOutputThatHasVanishedIsAnErrorAndNotEmpty(t *testing.T) {
	r := newStandalone(t)
	loud, silent := r.run("echo text", job.Spec{}), r.run("true", job.Spec{})
	must(0, errors.Join(r.worker.Remove(loud.AttemptID(1)), r.worker.Remove(silent.AttemptID(1))))
	_, ofLoud := r.output(t.Context(), loud, worker.OutputOptions{})
	_, ofSilent := r.output(t.Context(), silent, worker.OutputOptions{})
	if !errors.Is(ofLoud, ErrLost) || ofSilent != nil {
		t.Errorf("got %v and %v", ofLoud, ofSilent)
	}
}

func TestAResultGoesAheadOfABrokenArchiveWhichCatchesUp(t *testing.T) {
	r := newNode(t)
	obstacle := filepath.Join(r.bucket.Dir, "v1", "jobs")
	must(0, os.WriteFile(obstacle, nil, 0o600))
	j := r.run("echo text; echo content >file", job.Spec{})
	if err := r.archiver.settleAll(t.Context()); !errors.Is(err, archive.ErrUnavailable) || len(must(r.Queue.Outputs.Unsettled(queue.Output{}))) != 1 {
		t.Errorf("got %v", err)
	}

	must(0, os.Remove(obstacle))
	must(0, r.archiver.settleAll(t.Context()))
	other := r.otherNode()
	output, kept := must(other.output(t.Context(), j, worker.OutputOptions{})), tree(must(other.storage.Results.Offer(t.Context(), j)))
	if output != "text\n" || kept != "file=content" || len(must(r.Queue.Outputs.Unsettled(queue.Output{}))) > 0 {
		t.Errorf("got %q and %q", output, kept)
	}
}
