package e2e

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var scale = flag.Int("scale", 1, "multiplies the followers, the sleeping jobs and the output of the benchmarks of growth")

// kilobytes returns a field of a file such as /proc/PID/status.
func kilobytes(pid any, file, field string) int {
	text := must(os.ReadFile(fmt.Sprintf("/proc/%v/%s", pid, file)))
	return must(strconv.Atoi(string(regexp.MustCompile(`(?m)^` + field + `:\s*(\d+) kB`).FindSubmatch(text)[1])))
}

// cpuTime returns what all the threads of some processes have used.
func cpuTime(pids ...string) (total time.Duration) {
	for _, pid := range pids {
		for _, path := range must(filepath.Glob("/proc/" + pid + "/task/*/schedstat")) {
			text, _ := os.ReadFile(path)
			var used time.Duration
			fmt.Sscan(string(text), &used)
			total += used
		}
	}
	return total
}

func (s *server) pid() string { return strconv.Itoa(s.process.Process.Pid) }

func BenchmarkSubmits(b *testing.B) {
	s := (&server{}).start(b)
	s.jobc("pool", "pause", "default")
	clients := make([]*client.Client, 64)
	for i := range clients {
		clients[i] = s.client()
		must(clients[i].GetInfo(b.Context(), &jobv1.GetInfoRequest{}))
	}
	compare("Durable submits to a paused pool, each client on a connection of its own", 5, func(r *race, _ int) {
		for _, c := range []struct{ clients, each int }{{64, 200}, {1, 1000}} {
			r.time(fmt.Sprint(c.clients, " clients"), c.clients*c.each, func() {
				together(c.clients, func(n int) {
					for range c.each {
						must(clients[n].Submit(b.Context(), &jobv1.RunJobRequest{Program: "true"}))
					}
				})
			})
		}
	})
}

func BenchmarkFollowers(b *testing.B) {
	const writer = "import os, time\nt = time.time()\nfor i in range(200):\n os.write(1, b'%09d\\n' % i * 500); time.sleep(max(0, t + (i + 1) / 20 - time.time()))"
	count := 1000 * *scale
	s := (&server{args: []string{"--max-user-connections=20000", "--max-user-streams=20000", "--max-connections=20000"}}).start(b)
	id := s.submit("sh", "-c", gate+`exec /usr/bin/python3 -c "$0"`, writer)
	before := kilobytes(s.pid(), "status", "VmRSS")
	var connected, done sync.WaitGroup
	var sums sync.Map
	for range count {
		connected.Add(1)
		c := s.client()
		done.Go(func() {
			sum, ready := sha256.New(), sync.OnceFunc(connected.Done)
			for message, err := range c.Output(b.Context(), &jobv1.StreamJobOutputRequest{Id: id}) {
				sum.Write(must(message, err).GetOutput())
				ready()
			}
			sums.Store(string(sum.Sum(nil)), true)
		})
		connected.Wait()
	}
	began, cpu := time.Now(), cpuTime(s.pid())
	s.open(id)
	done.Wait()
	took, want := time.Since(began), sha256.Sum256([]byte(s.jobc("stream", id).stdout))
	for sum := range sums.Range {
		if sum != string(want[:]) {
			b.Fatal("a follower's output differs")
		}
	}
	fmt.Printf("\n%d followers, each on a connection of its own, of a job that writes 100 kB/s for 10 s\n  all exact after %v; %d kB of jobd's peak RSS each; jobd used %v of CPU\n",
		count, took.Round(time.Millisecond), (kilobytes(s.pid(), "status", "VmHWM")-before)/count, (cpuTime(s.pid()) - cpu).Round(time.Millisecond))
}

func BenchmarkSleepers(b *testing.B) {
	count := 1000 * *scale
	s := (&server{config: "total_pids = 0\npools.default.slots = 100000"}).start(b)
	before, began := kilobytes(s.pid(), "smaps_rollup", "Pss"), time.Now()
	id := s.submit("--array", fmt.Sprint("1-", count), "--parallel", strconv.Itoa(count), "sleep", "3600")
	var jobs []string
	for len(jobs) < count {
		quiet(time.Second)
		if jobs = nil; s.queried(id).GetStatus().GetArray().GetFailed() > 0 {
			b.Fatal(s.jobc("describe", id).stdout)
		}
		for _, path := range must(filepath.Glob(s.cgroupRoots()[0] + "/jobs/*/*/cgroup.procs")) {
			text, _ := os.ReadFile(path)
			jobs = append(jobs, strings.Fields(string(text))...)
		}
	}
	started := time.Since(began)
	quiet(40 * time.Second) // until their sampling has backed off
	shims := strings.Fields(string(must(os.ReadFile(s.cgroupRoots()[0] + "/shims/cgroup.procs"))))
	pss := func(pids ...string) (total int) {
		for _, pid := range pids {
			total += kilobytes(pid, "smaps_rollup", "Pss")
		}
		return total
	}
	own, shim, job := (pss(s.pid())-before)/count, pss(shims...)/count, pss(jobs...)/count
	const span = 64 * time.Second
	cpu := cpuTime(append(shims, s.pid())...)
	quiet(span)
	cpu = cpuTime(append(shims, s.pid())...) - cpu
	fmt.Printf("\n%d sleeping jobs, started in %v\n  %d kB PSS each (shim %d, jobd %d, sleep itself %d); jobd and the shims use %.2f%% of a core\n",
		count, started.Round(time.Second), own+shim+job, shim, own, job, 100*cpu.Seconds()/span.Seconds())
	s.jobc("stop", id).want(0, anything, "")
}

func BenchmarkLongOutput(b *testing.B) {
	s, size := (&server{}).start(b), *scale<<30
	began := time.Now()
	follower := background(b, s.asPeer().run("head", "-c", strconv.Itoa(size), "/dev/zero"))
	if got := must(discard(follower.pipe, int64(size))); got != int64(size) {
		b.Fatalf("got %d bytes", got)
	}
	fmt.Printf("\n%d GiB through the ring\n  %v for each GiB; jobd's peak RSS is %d kB\n",
		*scale, (time.Since(began) / time.Duration(*scale)).Round(time.Millisecond), kilobytes(s.pid(), "status", "VmHWM"))
	follower.finish().want(0, "", "")
}
