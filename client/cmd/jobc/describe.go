package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	lastLines = 10
	// lastBytes is enough to reach back past a progress bar that has been redrawn a few thousand times.
	lastBytes = 256 << 10
	lastWidth = 400
)

// sheet is a list of labelled values.
type sheet struct{ *tabwriter.Writer }

func newSheet() sheet { return sheet{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)} }

// add writes a row for each value that is not empty.
func (s sheet) add(label string, values ...string) {
	for _, value := range values {
		if value != "" {
			fmt.Fprintf(s, "%s:\t%s\n", label, printable(value))
		}
	}
}

type describeCommand struct {
	ID string `arg:"" predictor:"job" help:"The job."`
}

func (describeCommand) Help() string { return "Example:\n\n  jobc describe 3f2a9c1e" }

func (c *describeCommand) Run(ctx context.Context, s *session) error {
	response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: c.ID})
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(response)
	}
	job := response.GetJob()
	request := job.GetRequest()
	status := job.GetStatus()
	out := newSheet()
	out.add("ID", job.GetId())
	out.add("Name", request.GetName())
	out.add("Status", statusLine(status))
	out.add("Waiting", status.GetWaiting())
	out.add("Outcome", status.GetMessage())
	if status.GetArray() != nil { // a plain job's message has them
		out.add("Killed at work", killedNames(status, true))
		out.add("Killed idle", killedNames(status, false))
	}
	out.add("Hint", status.GetHints()...)
	if err := describeArray(ctx, s, out, job); err != nil {
		return err
	}
	out.add("Command", commandLine(request))
	out.add("Workdir", request.GetWorkdir())
	for _, name := range slices.Sorted(maps.Keys(request.GetEnv())) {
		if job.GetEnvHidden() {
			out.add("Env", name+" (its value is hidden)")
		} else {
			out.add("Env", name+"="+quote(request.GetEnv()[name]))
		}
	}
	out.add("Owner", job.GetOwner())
	out.add("Pool", request.GetPool())
	out.add("Node", status.GetNode())
	out.add("Instance", status.GetInstance())
	describeQueueing(out, job)
	if !isExternal(ctx, s, request.GetPool()) {
		describeContainer(out, request, status)
		describeSandbox(out, request)
	}
	describeAttempts(out, job)
	out.add("Created", clock(job.GetCreatedAt()))
	out.add("Started", clock(status.GetStartedAt()))
	out.add("Ended", clock(status.GetEndedAt()))
	out.add("Ran for", runTime(status))
	describeUsage(out, status)
	out.add("Directory", status.GetDirectory())
	if status.GetArray() != nil {
		return out.Flush()
	}
	out.add("Output", byteCount(status.GetOutputBytes()))
	err = out.Flush()
	if err != nil || status.GetOutputBytes() == 0 || status.GetUnreachable() {
		return err
	}
	return printLastLines(ctx, s, job.GetId())
}

// isExternal tells if a pool only holds its jobs for others to run. It says no where it cannot tell.
func isExternal(ctx context.Context, s *session, name string) bool {
	response, _ := s.ListPools(ctx, &jobv1.ListPoolsRequest{})
	return slices.ContainsFunc(response.GetPools(), func(pool *jobv1.Pool) bool { return pool.GetName() == name && pool.GetRuntime() == "external" })
}

func describeSandbox(out sheet, request *jobv1.RunJobRequest) {
	account := cmp.Or(request.GetRunAs(), "the other machine's account")
	out.add("Sandbox", fmt.Sprintf("run as %s, network %s, /tmp %s", account, word(request.GetNetwork(), "NETWORK_"), word(request.GetTmp(), "TMP_")))
	out.add("Limits", describeLimits(request.GetLimits()))
	if timeout := request.GetTimeout().AsDuration(); timeout > 0 {
		out.add("Timeout", timeout.String())
	}
	if request.GetTerminal() != nil {
		out.add("Stdin", "a terminal")
	} else if request.GetStdin() {
		out.add("Stdin", "a pipe")
	}
}

func describeUsage(out sheet, status *jobv1.JobStatus) {
	usage := status.GetUsage()
	if usage == nil {
		return
	}
	cpu := span(usage.GetCpuTime().AsDuration())
	if throttled := usage.GetThrottledTime().AsDuration(); throttled > 0 {
		cpu += ", and throttled for " + span(throttled)
	}
	var ofMember string
	if status.GetArray() != nil {
		cpu += ", over the members that have ended"
		ofMember = ", in the largest member"
	}
	out.add("CPU time", cpu)
	if peak := usage.GetPeakMemoryBytes(); peak > 0 {
		out.add("Peak memory", byteCount(peak)+ofMember)
	}
	if cache := usage.GetPeakCacheBytes(); cache > 0 {
		out.add("Peak file cache", byteCount(cache)+ofMember)
	}
	read := usage.GetIoReadBytes()
	written := usage.GetIoWriteBytes()
	if read+written > 0 {
		out.add("Disk I/O", byteCount(read)+" read, "+byteCount(written)+" written")
	}
	if network := usage.GetNetwork(); network != nil {
		out.add("Network", byteCount(network.GetReceivedBytes())+" received, "+byteCount(network.GetSentBytes())+" sent")
	}
}

func describeLimits(l *jobv1.Limits) string {
	var parts []string
	add := func(name string, set bool, value any) {
		if !set {
			value = "unlimited"
		}
		parts = append(parts, fmt.Sprint(name, " ", value))
	}
	add("cpus", l.GetCpus() > 0, l.GetCpus())
	add("memory", l.GetMemoryBytes() > 0, byteCount(l.GetMemoryBytes()))
	add("io", l.GetIoBytesPerSecond() > 0, byteCount(l.GetIoBytesPerSecond())+"/s")
	add("pids", l.GetPids() > 0, l.GetPids())
	add("output", l.GetOutputBytes() > 0, byteCount(l.GetOutputBytes()))
	return strings.Join(parts, ", ")
}

func printLastLines(ctx context.Context, s *session, id string) error {
	var text strings.Builder
	request := &jobv1.StreamJobOutputRequest{
		Id:       id,
		NoFollow: true,
		Start:    &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: lastBytes},
	}
	stream, err := s.StreamJobOutput(ctx, request) // once, since its node may be away for long
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		message := stream.Msg()
		text.Write(message.GetOutput())
		if message.GetGap() != nil {
			fmt.Fprintf(&text, "\n[%s]\n", describeGap(message.GetGap()))
		}
	}
	if err := stream.Err(); err != nil {
		return err
	}
	lines := renderScreen(text.String())
	fmt.Println()
	for _, line := range lines[max(0, len(lines)-lastLines):] {
		fmt.Println("  |", clip(line, lastWidth))
	}
	return nil
}
