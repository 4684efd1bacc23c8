package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type topCommand struct {
	ID       nonEmpty `arg:"" predictor:"job" optional:"" help:"One job, with its usage over time, or an array's members."`
	Once     bool     `help:"Print once, as it does when stdout is no terminal."`
	Sort     string   `default:"cpu" enum:"cpu,memory,age" placeholder:"cpu|memory|age" help:"What comes first."`
	Interval duration `default:"1s" help:"The time between updates."`
}

func (topCommand) Help() string {
	return "100% is one core. Ctrl-C ends it.\n\nExample:\n\n  jobc top --sort memory\n  jobc top 3f2a9c1e"
}

func (c *topCommand) Run(ctx context.Context, s *session) error {
	var only *jobv1.Job
	if c.ID != "" {
		response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: string(c.ID)})
		only = response.GetJob()
		if err != nil {
			return err
		}
	}
	live := !c.Once && !s.json && isTerminal(os.Stdout)
	for drawn := 0; ; time.Sleep(max(time.Duration(c.Interval), 100*time.Millisecond)) {
		lines, ended, err := c.look(ctx, s, only)
		if drawn > 0 && connect.CodeOf(err) == connect.CodeUnavailable {
			lines = []string{printable(errorText(err)) + "; trying again"}
		} else if err != nil || s.json {
			return err
		}
		if !live {
			_, err := fmt.Println(strings.Join(lines, "\n"))
			return err
		}
		drawn = redraw(drawn, lines)
		if ended {
			return nil
		}
	}
}

// redraw replaces the lines that were drawn last, and returns how many it drew. They are cut to the
// terminal, since one that wraps or scrolls away cannot be drawn over.
func redraw(drawn int, lines []string) int {
	size := terminalSize()
	frame := strings.Repeat("\x1b[A", drawn)
	if most := max(2, int(size.GetRows())-1); len(lines) > most {
		lines = append(lines[:most-1:most-1], fmt.Sprintf("and %d more", len(lines)-most+1))
	}
	for _, line := range lines {
		frame += "\r" + clip(line, max(4, int(size.GetColumns())-1)) + "\x1b[K\n"
	}
	fmt.Print(frame + "\x1b[J")
	return len(lines)
}

// look returns the lines to show or, with --json, prints the answer.
func (c *topCommand) look(ctx context.Context, s *session, only *jobv1.Job) (lines []string, ended bool, _ error) {
	if only != nil {
		now, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: only.GetId()})
		only = now.GetJob()
		if err != nil {
			return nil, false, err
		}
		lines = []string{shortID(only.GetId()) + "  " + statusLine(only.GetStatus()) + "  " + commandLine(only.GetRequest())}
		ended = only.GetStatus().GetEndedAt() != nil
	}
	if only != nil && only.GetStatus().GetArray() == nil {
		usage, err := s.GetJobUsage(ctx, &jobv1.GetJobUsageRequest{Id: only.GetId()})
		if err == nil && s.json {
			err = printJSON(usage)
		}
		return append(lines, history(usage.GetSamples(), only.GetRequest().GetLimits())...), ended, err
	}
	usage, err := s.ListUsage(ctx, &jobv1.ListUsageRequest{Id: only.GetId()})
	if err == nil && s.json {
		err = printJSON(usage)
	}
	return append(lines, c.table(usage.GetJobs())...), ended, err
}

// rates are what a job consumed each second, between two samples.
type rates struct{ cores, read, written, received, sent float64 }

func ratesOf(a, b *jobv1.UsageSample) rates {
	seconds := b.GetTime().AsTime().Sub(a.GetTime().AsTime()).Seconds()
	if seconds <= 0 {
		return rates{}
	}
	rate := func(from, to int64) float64 { return float64(max(0, to-from)) / seconds }
	return rates{
		rate(int64(a.GetCpuTime().AsDuration()), int64(b.GetCpuTime().AsDuration())) / 1e9,
		rate(a.GetIoReadBytes(), b.GetIoReadBytes()), rate(a.GetIoWriteBytes(), b.GetIoWriteBytes()),
		rate(a.GetNetwork().GetReceivedBytes(), b.GetNetwork().GetReceivedBytes()), rate(a.GetNetwork().GetSentBytes(), b.GetNetwork().GetSentBytes()),
	}
}

func percent(cores float64) string { return fmt.Sprintf("%.0f%%", 100*cores) }
func amount(bytes float64) string  { return byteCount(int64(bytes)) }

// against adds a limit to a value, if there is one.
func against(value, limit float64, format func(float64) string) string {
	if limit > 0 {
		return format(value) + "/" + format(limit)
	}
	return format(value)
}

func columns(rows ...[]string) []string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // a Builder takes anything
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

func (c *topCommand) table(jobs []*jobv1.RunningJob) []string {
	if len(jobs) == 0 {
		return []string{"nothing is running"}
	}
	weight := map[string]func(*jobv1.RunningJob) float64{
		"cpu":    func(j *jobv1.RunningJob) float64 { return ratesOf(j.GetPrevious(), j.GetLatest()).cores },
		"memory": func(j *jobv1.RunningJob) float64 { return float64(j.GetLatest().GetMemoryBytes()) },
		"age":    func(j *jobv1.RunningJob) float64 { return -float64(j.GetStartedAt().AsTime().UnixMilli()) },
	}[c.Sort]
	slices.SortStableFunc(jobs, func(a, b *jobv1.RunningJob) int { return cmp.Compare(weight(b), weight(a)) })
	rows := [][]string{{"ID", "OWNER", "CPU", "MEMORY", "READ/S", "WRITE/S", "NET/S", "RAN", "COMMAND"}}
	for _, j := range jobs {
		r := ratesOf(j.GetPrevious(), j.GetLatest())
		network := "-"
		if j.GetLatest().GetNetwork() != nil {
			network = amount(r.received + r.sent)
		}
		rows = append(rows, []string{
			shortID(j.GetId()), clip(j.GetOwner(), 24), against(r.cores, j.GetLimits().GetCpus(), percent),
			against(float64(j.GetLatest().GetMemoryBytes()), float64(j.GetLimits().GetMemoryBytes()), amount), amount(r.read), amount(r.written), network,
			j.GetLatest().GetTime().AsTime().Sub(j.GetStartedAt().AsTime()).Round(time.Second).String(), clip(cmp.Or(j.GetName(), j.GetCommand()), 60),
		})
	}
	return columns(rows...)
}
