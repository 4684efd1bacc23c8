//go:build outside

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var abuseCount = flag.Int("abuses", 30, "how many things the greedy user of TestAGreedyUser tries")

// abuses are the flags and commands of the greedy user's jobs. None keeps its slot for long, since jobd preempts nothing.
var abuses = [][]string{
	{"sh", "-c", "cat /dev/zero >large"},
	{"--array", "1-4", "sh", "-c", "cat /dev/zero >/tmp/large"},
	{"sh", "-c", "exec >hidden; rm hidden; cat /dev/zero"},
	{"sh", "-c", "seq 1000000 | xargs touch"},
	{"--array", "1-10", "sh", "-c", holdMemory(75, "sleep 0.2")},
	{"--array", "1-4", "tail", "/dev/zero"},
	{"--array", "1-3", "sh", "-c", "sleep 3; " + holdMemory(100, "sleep 0.5")},
	{"--array", "1-2", "head", "-c", "200M", "/dev/zero"},
	{"--array", "1-200", "--pool", "pair", "--priority", "1000", "--memory", "8M", "sleep", "0.2"},
	{"--array", "1-8", "timeout", "2", "sh", "-c", "while :; do :; done"},
}

// abuse starts a job, lets it run for a while, and removes it. It returns when its attempts started.
func (n neighbours) abuse(t *testing.T, args []string, lasts time.Duration) (starts []time.Time) {
	isArray := args[0] == "--array"
	if isArray {
		args = append([]string{"--parallel", "20"}, args...)
	}
	id := n.greedy.submit(args...)
	time.Sleep(lasts)
	n.greedy.jobc("stop", "--grace", "0s", id)
	n.greedy.jobc("wait", id)
	if isArray {
		for _, member := range must(n.greedy.client().ListJobs(t.Context(), &jobv1.ListJobsRequest{Array: id, PageSize: 200})).GetJobs() {
			if at := member.GetStatus().GetStartedAt(); at != nil {
				starts = append(starts, at.AsTime())
			}
		}
	}
	n.greedy.jobc("rm", id).want(0, "", "")
	return starts
}

func TestAGreedyUser(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T) neighbours{"on one machine": oneMachine, "in a cluster": aCluster} {
		t.Run(name, func(t *testing.T) {
			n := setUp(t)
			var done atomic.Bool
			var greedyStarts []time.Time
			var greed sync.WaitGroup
			greed.Go(func() {
				defer done.Store(true)
				random := rand.New(rand.NewPCG(*crashSeed, 0))
				for range *abuseCount {
					lasts := time.Duration(500+random.IntN(4500)) * time.Millisecond
					greedyStarts = append(greedyStarts, n.abuse(t, abuses[random.IntN(len(abuses))], lasts)...)
				}
			})

			var ids []string
			for random := rand.New(rand.NewPCG(*crashSeed, 1)); !done.Load(); time.Sleep(100 * time.Millisecond) {
				flags := [][]string{{}, {"--memory", "48M"}, {"--pool", "pair"}}[random.IntN(3)]
				script := fmt.Sprintf("head -c 99999 /dev/zero >/tmp/part && cp /tmp/part result && %s; echo %d", holdMemory(20, "wc -c <result"), len(ids))
				ids = append(ids, n.other.submit(append(flags, "sh", "-c", script)...))
				n.other.jobc("wait", ids[len(ids)-1]).want(0, "STOPPED 0\n", anything)
			}
			greed.Wait()

			var waits []time.Duration
			for i, id := range ids {
				n.other.jobc("stream", id).want(0, fmt.Sprintf("99999\n%d\n", i), "")
				job := must(n.other.client().QueryJob(t.Context(), &jobv1.QueryJobRequest{Id: id})).GetJob()
				created, started := job.GetCreatedAt().AsTime(), job.GetStatus().GetStartedAt().AsTime()
				waits = append(waits, started.Sub(created))
				// Only those that were already on their way may pass it, and the memory lets few be that at once.
				passed := slices.DeleteFunc(slices.Clone(greedyStarts), func(at time.Time) bool { return at.Before(created) || at.After(started) })
				if len(passed) > 4 {
					t.Errorf("job %d waited %v, and %d of the greedy user's started meanwhile", i, started.Sub(created), len(passed))
				}
			}
			t.Logf("%d jobs waited %v in the median, %v at the 99th percentile, and %v at most", len(ids), median(waits), quantile(waits, 0.99), slices.Max(waits))
		})
	}
}
