package scheduler

import (
	"fmt"
	"strings"

	"github.com/docker/go-units"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// hints names what stood in a job's way, and the flag that changes each thing.
func hints(request *jobv1.RunJobRequest, status worker.Status) (all []string) {
	if status.Reason == worker.Checkpointed {
		return nil
	}
	add := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	o, limits := status.Obstacles, request.GetLimits()
	notFound, isLine := status.StartFailure == worker.ProgramNotFound, strings.Contains(request.GetProgram(), " ")
	add(notFound && isLine, "no shell is implied, so give the arguments apart, or use sh -c")
	inImage := request.GetImage() != "" || request.GetRootfs() != ""
	add(notFound && !isLine && inImage, "it sees the image's files, and of the server's only what --mount gives it")
	add(notFound && !isLine && !inImage && !strings.Contains(request.GetProgram(), "/"), "give its full path on the server, or set --env PATH=...")
	add(o.MemoryLimit, "--memory raises the limit")
	add(o.MemoryLimit && o.TmpBytes > limits.GetMemoryBytes()/4,
		"%s of files in its private /tmp counted as memory; write to $JOB_DIR, or use --tmp host", units.BytesSize(float64(o.TmpBytes)))
	add(o.PidsLimit && limits.GetPids() > 0, "it was refused a process or thread, at its limit of %d (--pids raises it) or else at its user's or the service's total", limits.GetPids())
	add(o.PidsLimit && limits.GetPids() == 0, "it was refused a process or thread, at its user's or the service's total")
	add(o.Network && request.GetNetwork() != jobv1.Network_NETWORK_BRIDGE, "it tried a connection, and with --network none, the default, it has only a loopback of its own; --network host gives it the server's network")
	add(o.NotInTmp != "", "%s is not in its /tmp, which by default is private and empty; --tmp host gives it the server's", o.NotInTmp)
	add(o.Denied != "", "it ran as %s, who may not use %s; --run-as picks another account", request.GetRunAs(), o.Denied)
	add(o.Unwritable != "", "it ran as %s, who may not write to %s; write to $JOB_DIR, or pick another account with --run-as", request.GetRunAs(), o.Unwritable)
	return all
}
