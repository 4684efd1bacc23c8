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
	"strings"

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
	for parts[0].GetRetryOf() != "" && sizeOf(parts[0]) > 0 {
		array, _, _ := strings.Cut(parts[0].GetRetryOf(), ".")
		earlier, err := c.Query(ctx, array)
		switch {
		case connect.CodeOf(err) == connect.CodeNotFound && parts[0].GetFlowRun() == 0:
			return []*jobv1.Job{job}, nil
		case connect.CodeOf(err) == connect.CodeNotFound:
			return nil, connect.NewError(connect.CodeNotFound,
				fmt.Errorf("some of the step's members ran in job %s, which has been removed; jobc flow run makes them again", array))
		case err != nil:
			return nil, err
		}
		parts = slices.Insert(parts, 0, earlier)
	}
	if parts[0].GetFlowRun() == 0 {
		return []*jobv1.Job{job}, nil
	}
	return parts, nil
}

func sizeOf(job *jobv1.Job) int32 { return job.GetStatus().GetArray().GetSize() }

// addMembers adds the indexes of an array's members to a set.
func (c *Client) addMembers(ctx context.Context, indexes map[string]bool, id string) error {
	request := &jobv1.ListJobsRequest{Array: id, PageSize: 1000}
	for {
		page, err := repeat(ctx, c, c.ListJobs, request)
		for _, member := range page.GetJobs() {
			indexes[strconv.FormatInt(member.GetIndex(), 10)] = true
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return err
		}
	}
}

// downloadParts is [Client.Download] for a step's parts. Each member comes from the last part that has it.
func (c *Client) downloadParts(ctx context.Context, parts []*jobv1.Job, name, dest string, progress Progress) error {
	var missing []error
	replaced := map[string]bool{}
	for i, part := range slices.Backward(parts) {
		err := c.downloadBut(ctx, part, replaced, name, dest, progress)
		if connect.CodeOf(err) == connect.CodeNotFound {
			missing = append(missing, err)
			err = nil
		}
		if err == nil && i > 0 {
			err = c.addMembers(ctx, replaced, part.GetId())
		}
		if err != nil {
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
