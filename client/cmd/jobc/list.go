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
	// dropSucceeded makes up for the API, which cannot ask for jobs that failed or are in another state.
	dropSucceeded bool
}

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
	allStopped := slices.Contains(request.GetStates(), jobv1.JobState_JOB_STATE_STOPPED)
	request.States = append(request.States, jobv1.JobState_JOB_STATE_STOPPED, jobv1.JobState_JOB_STATE_FAILED)
	return filter{request, !allStopped}, nil
}

// pages yields the jobs that pass, up to limit if that is not 0.
func (f filter) pages(ctx context.Context, s *session, limit int) iter.Seq2[*jobv1.ListJobsResponse, error] {
	return func(yield func(*jobv1.ListJobsResponse, error) bool) {
		request := proto.CloneOf(f.request)
		for listed := 0; limit == 0 || listed < limit; {
			request.PageSize = int32(min(cmp.Or(max(0, limit-listed), listPage), listPage))
			page, err := s.ListJobs(ctx, request)
			if err == nil && f.dropSucceeded {
				page.Jobs = slices.DeleteFunc(page.Jobs, func(job *jobv1.Job) bool { return job.GetStatus().GetSucceeded() })
			}
			listed = listed + len(page.GetJobs())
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
	return "An array is one row.\n\nExample:\n\n  jobc list -n 20\n  jobc list --state queued,running --label team=web --since 2h\n  jobc list --failed 3f2a9c1e"
}

func (c *listCommand) Run(ctx context.Context, s *session) error {
	filter, err := c.Filter.filter(c.Failed, c.State...)
	if err != nil {
		return err
	}
	filter.request.Array = string(c.Array)
	filter.request.PageToken = c.Page
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	more := ""
	if c.Array == "" {
		fmt.Fprintln(table, "ID\tSTATUS\tCREATED\tRAN\tOWNER\tNAME\tCOMMAND")
	} else {
		fmt.Fprintln(table, "ID\tSTATUS\tSTARTED\tRAN\tATTEMPT\tITEM")
	}
	for page, err := range filter.pages(ctx, s, int(c.Limit)) {
		if err == nil && s.json {
			err = printJSON(page)
		} else if err == nil {
			for _, job := range page.GetJobs() {
				fmt.Fprintln(table, strings.Join(row(job), "\t"))
			}
			more = page.GetNextPageToken()
			err = table.Flush()
		}
		if err != nil {
			return err
		}
	}
	if more != "" {
		notice("there are more; add --page %s for the next", quote(more))
	}
	return nil
}

func row(job *jobv1.Job) []string {
	status := job.GetStatus()
	id := shortID(job.GetId())
	state := statusLine(status)
	ran := cmp.Or(runTime(status), "-")
	if job.Index != nil {
		return []string{id, state, cmp.Or(clock(status.GetStartedAt()), "-"), ran, fmt.Sprint(status.GetAttempt()), clip(job.GetItem(), 60)}
	}
	if counts := status.GetArray(); counts != nil {
		state += " [" + describeCounts(counts) + "]"
	}
	request := job.GetRequest()
	return []string{id, state, clock(job.GetCreatedAt()), ran, printable(job.GetOwner()), clip(cmp.Or(request.GetName(), "-"), 24), clip(commandLine(request), 60)}
}
