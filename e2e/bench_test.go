package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The benchmarks print their own tables, since each compares several things in turns. Run them once each.

// race holds the times of several contestants.
type race struct {
	names []string
	times map[string][]time.Duration
}

func (r *race) add(name string, d time.Duration) {
	if r.times[name] == nil {
		r.names = append(r.names, name)
	}
	r.times[name] = append(r.times[name], d)
}

func (r *race) time(name string, count int, work func()) {
	began := time.Now()
	work()
	r.add(name, time.Since(began)/time.Duration(count))
}

func quantile(times []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(times))[int(q*float64(len(times)))].Round(time.Microsecond)
}

func median(times []time.Duration) time.Duration { return quantile(times, 0.5) }

// compare prints each median, and how the first contestant's stands to it.
func compare(title string, rounds int, round func(r *race, n int)) *race {
	r := &race{times: map[string][]time.Duration{}}
	for n := range rounds {
		round(r, n)
	}
	fmt.Printf("\n%s\n", title)
	first := median(r.times[r.names[0]])
	for _, name := range r.names {
		own := median(r.times[name])
		fmt.Printf("  %-24s %12v %9.0f/s   %s takes %5.2f times that   (n=%d, p99 %v)\n",
			name, own, 1/own.Seconds(), r.names[0], float64(first)/float64(own), len(r.times[name]), quantile(r.times[name], 0.99))
	}
	return r
}

func (s *server) asPeer() peer {
	return peer{name: "jobd", run: func(argv ...string) *exec.Cmd { return s.command(append([]string{"run", "--"}, argv...)...) }}
}

// quiet lets what a contestant left for later be done before the next is timed.
func quiet(pause time.Duration) { time.Sleep(pause) }

func BenchmarkRun(b *testing.B) {
	all := append([]peer{(&server{}).start(b).asPeer()}, peers(b)...)
	compare("Run `true` and collect it: the whole client process", 100, func(r *race, n int) {
		for _, p := range all {
			if slow := p.name == "pueue" || p.name == "ssh, cold" || p.name == "ctr run"; !slow || n%5 == 0 {
				quiet(50 * time.Millisecond)
				r.time(p.name, 1, func() { succeed(p.run("true")) })
			}
		}
	})
}

func BenchmarkContainer(b *testing.B) {
	needOwnRun(b)
	needPrograms(b, "busybox", "runc", "runsc")
	registry := newRegistry(b)
	s, image := registry.serve(b, ""), registry.push("busybox", busyboxImage(v1.Config{}, nil))
	jobc := func(flags ...string) func() *exec.Cmd {
		return func() *exec.Cmd { return s.command(slices.Concat([]string{"run"}, flags, []string{"--", "true"})...) }
	}
	const cached, plain, bare, ctr = "jobc run --image, runc", "jobc run -- true", "runc run", "ctr run"
	type contestant struct {
		name  string
		every int // rounds
		run   func() *exec.Cmd
	}
	all := []contestant{
		{cached, 1, jobc("--runtime", "runc", "--image", image)}, {plain, 1, jobc()}, {bare, 1, bareRunc(b, busyboxDir(b), "true")},
		{"jobc run --image, gvisor", 5, jobc("--runtime", "gvisor", "--image", image)},
	}
	if _, err := exec.LookPath("containerd"); err != nil {
		fmt.Println("containerd is not installed, so it is left out")
	} else {
		peer := startContainerd(b, openDir(b))[0]
		all = append(all, contestant{ctr, 2, func() *exec.Cmd { return peer.run("true") }})
	}
	for _, c := range all { // which pulls the image
		succeed(c.run())
	}
	r := compare("Run `true` from a cached image and collect it: the whole client process", 100, func(r *race, n int) {
		for _, c := range all {
			if n%c.every == 0 {
				quiet(50 * time.Millisecond)
				r.time(c.name, 1, func() { succeed(c.run()) })
			}
		}
	})
	ours, verdict := median(r.times[cached]), map[bool]string{true: "yes", false: "NO"}
	bound := median(r.times[bare]) + median(r.times[plain])*5/4
	fmt.Printf("  At most %s plus 1.25 times %s, which is %v: %s\n", bare, plain, bound, verdict[ours <= bound])
	if r.times[ctr] != nil {
		fmt.Printf("  Less than %s: %s\n", ctr, verdict[ours < median(r.times[ctr])])
	}
}

func BenchmarkThroughput(b *testing.B) {
	s, all := (&server{}).start(b), peers(b)
	counts := map[string]int{"ssh, shared": 1000, "ssh, cold": 20, "task-spooler": 900, "ctr run": 40, "pueue": 20, "Slurm": 30}
	compare("Many `true`, two at a time, from the submit to the last result: the time for each", 3, func(r *race, _ int) {
		for _, network := range []string{"none", "host"} {
			name := strings.TrimSuffix("jobd, network "+network, ", network none")
			r.time(name, 5000, func() {
				s.jobc("wait", s.submit("--array", "1-5000", "--parallel", "2", "--network", network, "true")).want(0, anything, "")
			})
			quiet(time.Second)
		}
		for _, p := range all {
			count := counts[p.name]
			inPairs := func() {
				together(2, func(int) {
					for range count / 2 {
						succeed(p.run("true"))
					}
				})
			}
			if p.batch == nil {
				r.time(p.name, count, inPairs)
				continue
			}
			r.time(p.name, count, func() { p.batch(count) })
			if p.name == "Slurm" { // which starts a queued job only at its scheduler's next round, but srun's at once
				r.time("Slurm, srun", count, inPairs)
			}
		}
	})
}

func together(count int, work func(n int)) {
	var all sync.WaitGroup
	for n := range count {
		all.Go(func() { work(n) })
	}
	all.Wait()
}

// discard reads in large pieces, unlike [io.Discard], so as not to be what is measured.
func discard(from io.Reader, size int64) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(from, size), make([]byte, 1<<20))
}

func BenchmarkGigabyte(b *testing.B) {
	s, dir := (&server{}).start(b), b.TempDir()
	all, argv := append([]peer{s.asPeer()}, peers(b)...), []string{"head", "-c", strconv.Itoa(1 << 30), "/dev/zero"}
	compare("1 GiB of output, to the follower's last byte (ssh and ctr store none of it)", 5, func(r *race, _ int) {
		for _, p := range all {
			if p.name == "ssh, cold" {
				continue
			}
			succeed(exec.Command("sync", "-f", dir))
			var follower *running
			r.time(p.name, 1, func() {
				follower = background(b, p.run(argv...))
				if got, err := discard(follower.pipe, 1<<30); got != 1<<30 {
					b.Fatalf("%s gave %d bytes: %v %s", p.name, got, err, &follower.stderr)
				}
			})
			if follower.finish(); p.name == "jobd" {
				s.jobc("rm", s.newest())
			}
		}
		succeed(exec.Command("sync", "-f", dir))
		r.time("a pipe into a file", 1, func() { succeed(exec.Command("sh", "-c", shellWords(argv)+" | cat >"+dir+"/file")) })
		os.Remove(dir + "/file")
	})
}

func BenchmarkLatency(b *testing.B) {
	const stamps = "import os, time\nfor _ in range(300):\n time.sleep(0.005); os.write(1, b'%d\\n' % time.time_ns())"
	all := append([]peer{(&server{}).start(b).asPeer()}, peers(b)...)
	compare("From a job's write to its follower's read", 4, func(r *race, _ int) {
		for _, p := range all {
			if p.name == "ctr run" || p.name == "ssh, cold" { // the first has no Python
				continue
			}
			follower := background(b, p.run("/usr/bin/python3", "-c", stamps))
			for lines := bufio.NewScanner(follower.pipe); lines.Scan(); {
				if written, err := strconv.ParseInt(lines.Text(), 10, 64); err == nil {
					r.add(p.name, time.Since(time.Unix(0, written)))
				}
			}
			follower.finish().want(0, "", anything)
		}
	})
}

func BenchmarkTracing(b *testing.B) {
	const loop = "i=0; while [ $i -lt 5000 ]; do /bin/true; i=$((i + 1)); done"
	// The probes see the whole host, so only one server runs at a time.
	compare("A job of 5,000 execs", 18, func(r *race, n int) {
		s := (&server{args: [][]string{nil, {"--no-trace"}}[n%2]}).start(b)
		defer s.stop()
		r.time([]string{"traced", "not traced"}[n%2], 1, func() { s.jobc("run", "--cpus", "0", "sh", "-c", loop).want(0, "", "") })
	})
}
