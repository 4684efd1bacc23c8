//go:build outside

package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var steadyFor = flag.Duration("for", 30*time.Minute, "how long TestNothingGrows runs")

// gauge is something that must not grow with the jobs that have come and gone.
type gauge struct {
	name  string
	slack int // by how much its floor may rise
	read  func(s *server) int
}

var gauges = []gauge{
	{"RSS, kB", 8 << 10, func(s *server) int { return kilobytes(s.pid(), "status", "VmRSS") }},
	{"heap, kB", 2 << 10, func(s *server) int { return s.metric("go_memstats_next_gc_bytes") >> 10 }},
	{"descriptors", 2, func(s *server) int { return len(must(os.ReadDir("/proc/" + s.pid() + "/fd"))) }},
	{"goroutines", 2, func(s *server) int { return s.metric("go_goroutines") }},
	{"cgroups", 0, func(s *server) (count int) {
		for _, root := range s.cgroupRoots() {
			count += sum(root, func(info fs.FileInfo) int { return map[bool]int{true: 1}[info.IsDir()] })
		}
		return count
	}},
	{"mounts", 0, func(s *server) int {
		return strings.Count(string(must(os.ReadFile("/proc/"+s.pid()+"/mountinfo"))), "\n")
	}},
	{"files", 0, func(s *server) int { return sum(s.state, func(fs.FileInfo) int { return 1 }) }},
	// The database keeps the last 100,000 changes of state, whatever the retention.
	{"disk, kB", 8 << 10, func(s *server) int { return sum(s.state, func(info fs.FileInfo) int { return int(info.Size()) }) >> 10 }},
}

func (s *server) metric(name string) int {
	return int(must(strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindStringSubmatch(s.curl("/metrics").stdout)[1], 64)))
}

func sum(dir string, weigh func(fs.FileInfo) int) (total int) {
	filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += weigh(info)
		}
		return nil
	})
	return total
}

// chores are what the users do. Each checks what comes of it.
func chores(u user, rootfs, input string) []func() {
	const ticking = "while echo tick; do sleep 0.2; done"
	return []func(){
		func() { u.jobc("run", "sh", "-c", "echo out; echo err >&2; exit 3").want(3, "out\n", holding("err\n")) },
		func() { u.jobc("run", "sh", "-c", "seq 300000").want(0, anything+"\n300000\n", anything) },
		func() { u.jobc("run", "--memory", "16M", "tail", "/dev/zero").want(137, "", holding("oom-killed")) },
		func() { u.jobc("run", "--timeout", "1s", "sleep", "600").want(124, "", holding("timed-out")) },
		func() { u.jobc("run", "absent").want(127, "", anything) },
		func() { u.jobc("run", "--input", input, "cat", "input").want(0, "text\n", anything) },
		func() { u.jobc(runIn("runc", rootfs, "echo", "runc")...).want(0, "runc\n", anything) },
		func() { u.jobc(runIn("gvisor", rootfs, "echo", "gvisor")...).want(0, "gvisor\n", anything) },
		func() {
			array := u.submit("--array", "1-6", "--retries", "1", "--retry-delay", "10ms", "sh", "-c", "[ $JOB_ATTEMPT = 2 ] && echo {index} >part")
			u.jobc("run", "--input-from", array, "sh", "-c", "cat $JOB_INPUTS/*/*/part").want(0, "1\n2\n3\n4\n5\n6\n", anything)
		},
		func() { // followers that are killed, and one that stays until the stop
			id := u.submit("sh", "-c", ticking)
			staying := u.background("stream", id).expect("tick\n")
			for range 3 {
				leaving := u.background("stream", id).expect("tick\n")
				leaving.Process.Kill()
				leaving.finish()
			}
			u.jobc("exec", id, "true").want(0, "", "")
			u.jobc("stop", id).want(0, `STOPPED 143 \(cancelled\)\n`, anything)
			staying.finish().want(0, "(tick\n)*", anything)
		},
	}
}

// TestNothingGrows has 30 rounds of work, and reads the gauges when each round's jobs have been removed.
// jobd is restarted only in the first ten, since a restart would hide a leak in memory.
func TestNothingGrows(t *testing.T) {
	const rounds, restarts = 30, 10
	needContainers(t)
	s := serve(t, "--retention", "10s")
	work := chores(s.user, busyboxDir(t), writeFile(t, t.TempDir()+"/input", "text\n"))
	readings, began := make([][]int, len(gauges)), time.Now()
	var done atomic.Int64
	for round := range rounds {
		if round < restarts {
			followed := s.background("run", "sh", "-c", latch+"seq 1000").expect("ready\n")
			id := s.newest()
			s.signal([]os.Signal{syscall.SIGKILL, syscall.SIGUSR1}[round%2])
			s.restart()
			s.release(id)
			followed.finish().want(0, "1\n"+anything+"\n1000\n", anything)
		}
		var users sync.WaitGroup
		for user := range uint64(4) {
			users.Go(func() {
				choice := rand.New(rand.NewPCG(uint64(round), user))
				for more := true; more; more = time.Since(began) < *steadyFor/rounds*time.Duration(round+1) {
					work[choice.IntN(len(work))]()
					done.Add(1)
					time.Sleep(time.Second)
				}
			})
		}
		users.Wait()
		s.awaitOutput(`\ANUMBER .*\n\z`, "list")
		must(0, os.Truncate(s.state+"/audit.log", 0)) // for logrotate
		line := fmt.Sprintf("round %2d, %5d chores", round+1, done.Load())
		for i, g := range gauges {
			readings[i] = append(readings[i], g.read(s))
			line += fmt.Sprintf("; %s %d", g.name, readings[i][round])
		}
		t.Log(line)
	}
	for i, g := range gauges {
		if early, late := slices.Min(readings[i][restarts+2:restarts+7]), slices.Min(readings[i][rounds-5:]); late > early+g.slack {
			t.Errorf("%s rose from %d to %d", g.name, early, late)
		}
	}
	s.stopClean()
}
