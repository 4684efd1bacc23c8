package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// A flow's step that is an array may have its results in several parts: the array, and the retries of its failed members.
// Asking for the last part's files gives those of the whole step.

// partsOf returns a job, after any arrays that have the rest of its step.
func (c *Client) partsOf(ctx context.Context, id string) ([]*jobv1.Job, error) {
	job, err := c.Query(ctx, id)
	if err != nil {
		return nil, err
	}
	parts := []*jobv1.Job{job}
	for job.GetFlowRun() != 0 && job.GetRetryOf() != "" && job.GetStatus().GetArray() != nil {
		earlier, err := c.Query(ctx, job.GetRetryOf())
		if connect.CodeOf(err) == connect.CodeNotFound {
			return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf(
				"some of the step's members ran in job %s, which has been removed; jobc flow run makes them again", job.GetRetryOf()))
		}
		if err != nil {
			return nil, err
		}
		parts = slices.Insert(parts, 0, earlier)
		job = earlier
	}
	return parts, nil
}

// failedMembers returns the indexes of an array's members that did not succeed.
func (c *Client) failedMembers(ctx context.Context, id string) (map[string]bool, error) {
	failed := map[string]bool{}
	request := &jobv1.ListJobsRequest{Array: id, Failed: true, PageSize: 1000}
	for {
		page, err := repeat(ctx, c, c.ListJobs, request)
		for _, member := range page.GetJobs() {
			failed[strconv.FormatInt(member.GetIndex(), 10)] = true
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return failed, err
		}
	}
}

// downloadParts is [Client.Download] for a step's parts. Each member comes from the last part that has it.
func (c *Client) downloadParts(ctx context.Context, parts []*jobv1.Job, name, dest string, progress Progress) error {
	var missing []error
	for i, part := range parts {
		var replaced map[string]bool
		var err error
		if i < len(parts)-1 {
			replaced, err = c.failedMembers(ctx, part.GetId())
		}
		if err != nil {
			return err
		}
		err = c.downloadBut(ctx, part, replaced, name, dest, progress)
		if connect.CodeOf(err) == connect.CodeNotFound {
			missing = append(missing, err)
		} else if err != nil {
			return err
		}
	}
	if len(missing) == len(parts) {
		return missing[0]
	}
	return nil
}

// downloadBut copies a path of one job's to dest, and leaves out some of an array's members.
func (c *Client) downloadBut(ctx context.Context, job *jobv1.Job, leftOut map[string]bool, name, dest string, progress Progress) error {
	a, err := c.fetch(ctx, job, name, progress)
	if err != nil {
		return err
	}
	defer a.body.Close()
	a.leftOut = leftOut
	return extract(a, dest)
}

// concatenateParts is [Client.DownloadTo] for a step's parts. Their members' indexes interleave, so the files wait on
// disk until all have come.
func (c *Client) concatenateParts(ctx context.Context, parts []*jobv1.Job, name string, w io.Writer, progress Progress) error {
	dir, err := os.MkdirTemp("", "jobc")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := c.downloadParts(ctx, parts, name, dir, progress); err != nil {
		return err
	}
	members, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	slices.SortStableFunc(members, func(a, b os.DirEntry) int { return cmp.Compare(len(a.Name()), len(b.Name())) })
	for _, member := range members {
		if err := copyRegular(w, filepath.Join(dir, member.Name(), path.Base(name)), name); err != nil {
			return err
		}
	}
	return nil
}

// copyRegular writes a local copy of a job's file to w.
func copyRegular(w io.Writer, local, name string) error {
	info, err := os.Lstat(local)
	if err != nil || !info.Mode().IsRegular() {
		return errDirectory(name)
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
