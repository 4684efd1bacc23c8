package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const listPage = 1000

type filterFlags struct {
	Owner  nonEmpty `placeholder:"USER" help:"Whose jobs."`
	Pool   nonEmpty `placeholder:"NAME" help:"In which pool."`
	Label  labelSet `placeholder:"K=V" help:"With each of these labels."`
	Search nonEmpty `placeholder:"TEXT" help:"With this in the name or command or, for members, the item."`
	Since  pastTime `placeholder:"2h" help:"Created since this age or time."`
	Until  pastTime `placeholder:"TIME" help:"Created before this age or time."`
}

// filter chooses jobs.
type filter struct {
	request *jobv1.ListJobsRequest
	// dropSucceeded leaves successes out of each page. The API cannot ask for "failed, or in some other state".
	dropSucceeded bool
}

// filter turns the flags into a filter. A state may also be "running" or "failed", each of which stands for several.
func (f *filterFlags) filter(failed bool, states ...string) (filter, error) {
	request := &jobv1.ListJobsRequest{
		Failed: failed,
		Owner:  string(f.Owner),
		Pool:   string(f.Pool),
		Labels: f.Label,
		Since:  f.Since.at,
		Until:  f.Until.at,
		Search: string(f.Search),
	}
	orFailed := false
	for _, name := range states {
		name = strings.TrimSpace(name)
		switch strings.ToLower(name) {
		case "failed":
			orFailed = true
		case "running":
			request.States = append(request.States, jobv1.JobState_JOB_STATE_CREATED, jobv1.JobState_JOB_STATE_STARTED, jobv1.JobState_JOB_STATE_STOPPING)
		default:
			state := jobv1.JobState_value["JOB_STATE_"+strings.ToUpper(name)]
			if state == 0 {
				return filter{}, fmt.Errorf("--state is %q, but must be queued, created, started, stopping, running, stopped or failed", name)
			}
			request.States = append(request.States, jobv1.JobState(state))
		}
	}
	if !orFailed || len(request.GetStates()) == 0 {
		request.Failed = failed || orFailed
		return filter{request: request}, nil
	}
	// "Failed, or in these states" is asked for as those states and both final ones, less the successes.
	allStopped := slices.Contains(request.GetStates(), jobv1.JobState_JOB_STATE_STOPPED)
	request.States = append(request.States, jobv1.JobState_JOB_STATE_STOPPED, jobv1.JobState_JOB_STATE_FAILED)
	return filter{request: request, dropSucceeded: !allStopped}, nil
}

// pages yields the jobs that pass, up to limit if that is not 0.
func (f filter) pages(ctx context.Context, s *session, limit int) iter.Seq2[*jobv1.ListJobsResponse, error] {
	return func(yield func(*jobv1.ListJobsResponse, error) bool) {
		request := proto.CloneOf(f.request)
		for listed := 0; limit == 0 || listed < limit; {
			request.PageSize = listPage
			if limit > 0 {
				request.PageSize = int32(min(limit-listed, listPage))
			}
			page, err := s.ListJobs(ctx, request)
			if err == nil && f.dropSucceeded {
				page.Jobs = slices.DeleteFunc(page.Jobs, func(job *jobv1.Job) bool { return job.GetStatus().GetSucceeded() })
			}
			listed += len(page.GetJobs())
			request.PageToken = page.GetNextPageToken()
			if !yield(page, err) || request.GetPageToken() == "" {
				return
			}
		}
	}
}

type listCommand struct {
	Array  nonEmpty    `arg:"" predictor:"job" optional:"" help:"List this array's members, by index."`
	Limit  uint32      `short:"n" placeholder:"N" help:"List only the first N."`
	Page   string      `placeholder:"TOKEN" help:"Go on where a list with -n ended."`
	State  []string    `group:"Filters" placeholder:"STATE" help:"Any of queued, created, started, stopping, running (those three), stopped and failed (as --failed)."`
	Failed bool        `group:"Filters" help:"Those that have ended and did not succeed."`
	Filter filterFlags `embed:"" group:"Filters"`
}

func (listCommand) Help() string {
	return "An array is one row. DISK is a job's files and inputs, without its output.\n\nExample:\n\n  jobc list -n 20\n  jobc list --state queued,running --label team=web --since 2h\n  jobc list --failed 3f2a9c1e"
}

func (c *listCommand) Run(ctx context.Context, s *session) error {
	filter, err := c.Filter.filter(c.Failed, c.State...)
	if err != nil {
		return err
	}
	filter.request.Array = string(c.Array)
	filter.request.PageToken = c.Page

	// The header shows only once the table is flushed, which is after the first page has come.
	table := newTable(os.Stdout)
	if c.Array == "" {
		writeRow(table, "ID", "STATUS", "CREATED", "RAN", "DISK", "OWNER", "NAME", "COMMAND")
	} else {
		writeRow(table, "ID", "STATUS", "STARTED", "RAN", "DISK", "ATTEMPT", "ITEM")
	}
	nextPage := ""
	for page, err := range filter.pages(ctx, s, int(c.Limit)) {
		if err != nil {
			return err
		}
		if s.json {
			err = printJSON(page)
		} else {
			nextPage = page.GetNextPageToken()
			err = printJobs(table, page.GetJobs())
		}
		if err != nil {
			return err
		}
	}
	if nextPage != "" {
		notice("there are more; add --page %s for the next", quote(nextPage))
	}
	return nil
}

// printJobs adds a row for each job or member to a table, and flushes that.
func printJobs(table *tabwriter.Writer, jobs []*jobv1.Job) error {
	for _, job := range jobs {
		status := job.GetStatus()
		id := shortID(job.GetId())
		state := statusLine(status)
		ran := cmp.Or(runTime(status), "-")
		disk := cell(sizeIfAny(status.GetDiskBytes() + job.GetInputBytes()))
		if job.Index != nil {
			started := cmp.Or(formatTime(status.GetStartedAt()), "-")
			writeRow(table, id, state, started, ran, disk, status.GetAttempt(), clip(job.GetItem(), 60))
			continue
		}
		if counts := status.GetArray(); counts != nil {
			state += " [" + describeCounts(counts) + "]"
		}
		name := clip(cmp.Or(job.GetRequest().GetName(), "-"), 24)
		command := clip(commandLine(job.GetRequest()), 60)
		writeRow(table, id, state, formatTime(job.GetCreatedAt()), ran, disk, printable(job.GetOwner()), name, command)
	}
	return table.Flush()
}
