package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func (u user) job(id string) *jobv1.Job {
	return must(u.client().QueryJob(u.t.Context(), &jobv1.QueryJobRequest{Id: id})).GetJob()
}

// retry returns the ids of the new jobs.
func (u user) retry(args ...string) []string {
	u.t.Helper()
	return strings.Fields(u.jobc(append([]string{"retry"}, args...)...).want(0, anything, anything).stdout)
}

func TestRunNamesWhatItHadToKill(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.jobc("run", "bash", "-c", "seq 300000 | tee >(xz >out.xz) | wc -l").want(0, "300000\n", "")
	s.jobc("run", "--input-from", s.newest(), "sh", "-c", "xzcat $JOB_INPUTS/*/out.xz | wc -l").want(0, "300000\n", anything)
	s.jobc("run", "sh", "-c", "sleep 600 &").want(0, "", "jobc: .*left idle.*killed: sleep\n")
	s.jobc("describe", s.newest()).want(0, holding(`Outcome: .*killed: "sleep"`), "")
	s.jobc("run", "--array", "1-2", "sh", "-c", "sleep 600 &").want(0, "", holding("left idle.*killed: sleep\n"))
}

func TestItemsStayText(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.jobc("run", "--array", "1-1", "bash", "-c", `item=a; echo "out/${item}" {{item}}`).want(0, `out/a \{item\}\n`, anything)
	s.jobc("start", "--array", "1-1", "echo", "{item}").refused("has no items")

	lines := writeFile(t, t.TempDir()+"/lines", "a; touch x\n")
	s.jobc("run", "--each-line", lines, "sh", "-c", `echo {item} "{item}" '{item}'; ls`).want(0, "a; touch x a; touch x a; touch x\n", anything)
	s.jobc("stream", s.retry(s.newest() + ".1")[0]).want(0, "a; touch x a; touch x a; touch x\n", anything)
	s.jobc("start", "--each-line", lines, "python3", "-c", `print("{item}")`).refused(`\$JOB_ITEM`)
	padded := writeFile(t, t.TempDir()+"/padded", " a\nb \n")
	s.jobc("run", "--each-line", padded, "echo", "({item})").want(0, `\( a\)\n\(b \)\n`, holding(`item 2 ends in white space.*"b "`))
	s.jobc("run", "--each-line", writeFile(t, t.TempDir()+"/commands", "echo a; echo b\n"), "sh", "-c", "{item}").want(0, "a\nb\n", anything)
}

// mapThenReduce has the members 2 and 3 of four fail until marks lets them pass, and reads them all through u.
func mapThenReduce(t *testing.T, u user, mapFlags, reduceFlags []string) {
	marks := scratch(t)
	const member = `fail() { while test -e $0/hold; do sleep 0.05; done; exit 1; }
		echo bad >part
		case {index} in 2|3) test -e $0/{index} || fail; esac
		mkdir -m 700 d; echo {index} >d/f; ln -sf $PWD/d/f part`
	const reader = `cd $JOB_INPUTS/$0; cat */part; find . -name f | wc -l`
	array := u.submit(append(mapFlags, "--array", "1-4", "sh", "-c", member, marks)...)
	reduce := u.submit(append(reduceFlags, "--input-from", array, "sh", "-c", reader, array)...)
	after := u.submit("--after", array, "true")
	u.jobc("wait", array).want(1, anything, anything)
	u.jobc("wait", reduce, after).want(125, holding("dependency-failed"), anything)
	u.jobc("retry", reduce).refused("could never start.*" + array + `\.2`)
	u.jobc("retry", after).refused("could never start")

	writeFile(t, marks+"/2", "")
	hold := writeFile(t, marks+"/hold", "") // if the member 3 failed again at once, the reader's retry would be refused
	first := u.retry("--failed", reduce, array)
	must(0, os.Remove(hold))
	u.jobc("wait", first[0]).want(1, anything, anything)
	u.jobc("wait", first[1]).want(125, holding("dependency-failed"), anything)
	writeFile(t, marks+"/3", "")
	second := u.retry("--failed", first[0], first[1], after)
	u.jobc("wait", second[0], second[1], second[2]).want(0, anything, anything)
	u.jobc("stream", second[1]).want(0, "1\n2\n3\n4\n4\n", anything)
	u.jobc("describe", second[1]).want(0, holding("Files of "+array[:8]+": +from "+array[:8]+" "+first[0][:8]), "")
	last := second[0] // which has only the member 3
	u.jobc(append(append([]string{"run"}, reduceFlags...), "--input-from", last, "sh", "-c", reader, last)...).want(0, "1\n2\n3\n4\n4\n", anything)
}

func TestAReaderSeesEachMembersResultAfterRetries(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	mapThenReduce(t, s.user, nil, nil)

	mark := scratch(t) + "/mark"
	plain := s.submit("sh", "-c", "echo bad >out; test -e $0 && echo good >out", mark)
	reader := s.submit("--input-from", plain, "sh", "-c", "cat $JOB_INPUTS/$0/out", plain)
	s.jobc("wait", reader).want(125, anything, anything)
	writeFile(t, mark, "")
	s.jobc("stream", s.retry(plain, reader)[1]).want(0, "good\n", anything)
}

func TestAReaderOnAnotherNodeSeesEachMembersResult(t *testing.T) {
	hostOnly(t)
	c := newCluster(t, "")
	c.add("a")
	c.add("b")
	mapThenReduce(t, c.user, []string{"--require", "node=a"}, []string{"--require", "node=b"})
}

func TestAKeyCoversTheInputFiles(t *testing.T) {
	hostOnly(t)
	c := newCluster(t, "", "--archive", t.TempDir())
	c.add("a")
	for _, u := range []user{serve(t).user, c.user} {
		file := writeFile(t, t.TempDir()+"/f", "one\n")
		request := []string{"--key", "k", "--input", file, "cat", "f"}
		first := u.submit(request...)
		writeFile(t, file, "one\n")
		if again := u.submit(request...); again != first {
			t.Errorf("the same files made the job %s", again)
		}
		writeFile(t, file, "two\n")
		u.jobc(append([]string{"start"}, request...)...).refused("input files were different")
		u.jobc("stream", first).want(0, "one\n", anything)
	}
}

func TestAStartTimeIsNeverEarly(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	startIn := func(zone, at string) result {
		command := s.command("start", "--at", at, "true")
		command.Env = append(command.Env, "TZ="+zone)
		return execute(t, command)
	}
	// sunday returns next year's first on or after a day.
	sunday := func(month time.Month, day int) string {
		date := time.Date(time.Now().Year()+1, month, day, 0, 0, 0, 0, time.UTC)
		return date.AddDate(0, 0, (7-int(date.Weekday()))%7).Format(time.DateOnly)
	}
	for _, c := range []struct{ zone, day, typed, utc string }{
		{"America/New_York", sunday(time.March, 8), "02:30", "07:30"},    // which is skipped
		{"America/New_York", sunday(time.November, 1), "01:30", "06:30"}, // which comes twice
		{"Europe/Berlin", sunday(time.March, 25), "02:30", "01:30"},
		{"CET-1CEST,M3.5.0,M10.5.0/3", sunday(time.July, 1), "12:00", "10:00"},
		{"JST-9", sunday(time.July, 1), "12:00", "03:00"},
		{"Mars/Olympus", sunday(time.July, 1), "12:00+01:00", "11:00"},
	} {
		id := strings.TrimSpace(startIn(c.zone, c.day+" "+c.typed).want(0, anything, anything).stdout)
		if got := s.job(id).GetRequest().GetStartAt().AsTime().Format("2006-01-02 15:04"); got != c.day+" "+c.utc {
			t.Errorf("%+v is due at %s UTC", c, got)
		}
	}
	startIn("Mars/Olympus", "18:30").refused("TZ is \"Mars/Olympus\"")
	startIn("UTC", "2020-01-01").want(0, anything, "jobc: --at is 2020-01-01 00:00:00, which has passed.*\n")
}

func TestPeakMemoryLeavesOutTheCache(t *testing.T) {
	s := serve(t)
	const mib = 1 << 20
	measure := func(script string) *jobv1.Usage {
		s.jobc("run", "sh", "-c", script).want(0, anything, anything)
		return s.status(s.newest()).GetUsage()
	}
	const write = "dd if=/dev/zero of=big bs=64k count=1600"
	if usage := measure(write); usage.GetPeakMemoryBytes() > 25*mib || usage.GetPeakCacheBytes() < 80*mib {
		t.Errorf("a written file: %v", usage)
	}
	s.jobc("describe", s.newest()).want(0, holding("Peak memory: ", "Peak file cache: "), "")
	if usage := measure(write + "; busybox rm big"); usage.GetPeakMemoryBytes() > 25*mib {
		t.Errorf("a file that came and went: %v", usage)
	}
	if usage := measure("dd if=/dev/zero of=/dev/null bs=64M count=1"); usage.GetPeakMemoryBytes() < 60*mib || usage.GetPeakMemoryBytes() > 80*mib {
		t.Errorf("a brief buffer: %v", usage)
	}
	if usage := measure("dd if=/dev/zero of=/dev/shm/big bs=64k count=960"); usage.GetPeakMemoryBytes() < 55*mib {
		t.Errorf("a file in its /dev/shm: %v", usage)
	}
}

func TestAnArrayHasItsMembersUsage(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.jobc("run", "--array", "1-3", "sh", "-c", "seq 200000 | sort >/dev/null").want(0, anything, anything)
	array := s.newest()
	var sum int64
	for index := range 3 {
		sum += int64(s.status(fmt.Sprint(array, ".", index+1)).GetUsage().GetCpuTime().AsDuration())
	}
	if got := int64(s.status(array).GetUsage().GetCpuTime().AsDuration()); got != sum || sum == 0 {
		t.Errorf("the array has %d ns of CPU time, and its members %d", got, sum)
	}
	s.jobc("--json", "list").want(0, holding(`"cpuTime"`), "")
	s.jobc("describe", array).want(0, holding("CPU time: .*members"), "")
}

func TestDescribeShowsWhatATerminalWould(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.jobc("run", "sh", "-c", `echo begun; for i in $(seq 120); do printf '\r\033[32m%3d%%\033[0m %60s\033[K' $i ''; done; echo; echo done`).want(0, anything, "")
	s.jobc("describe", s.newest()).want(0, anything+`\n\n  \| begun\n  \| 120%\n  \| done\n`, "")
}

func TestJobsGetTheUsualVariables(t *testing.T) {
	needContainers(t)
	s, rootfs := serve(t), busyboxDir(t)
	const show = `echo $USER $LOGNAME $JOB_CPUS $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $GOMAXPROCS $PYTHONUNBUFFERED`
	for _, runtime := range runtimes {
		names := "root root" // the image's user
		if runtime == "process" {
			names = "nobody nobody"
		}
		s.jobc(runIn(runtime, rootfs, "--cpus", "0.5", "sh", "-uc", show)...).want(0, names+" 1 1 1 1 1\n", "")
	}
	s.jobc("run", "--cpus", "1", "nproc").want(0, "1\n", "")
	s.jobc("run", "--cpus", "1", "--env", "OMP_NUM_THREADS=3", "--env", "USER=me", "sh", "-uc", show).want(0, "me nobody 1 3 3 1 1\n", "")
	s.jobc("run", "--cpus", "1", "--env", "JOB_CPUS=4", "sh", "-uc", show).want(0, "nobody nobody 4 4 4 4 1\n", "")

	python := s.background("run", "python3", "-c", "import time; print('begun'); time.sleep(600)").expect("begun\n")
	s.jobc("stop", s.newest())
	python.finish().want(143, "", anything)
}

// hostRootfs returns the flags for a container that has this machine's programs.
func hostRootfs(t *testing.T, runtime string) []string {
	if runtime == "process" {
		return nil
	}
	dir := openDir(t)
	for _, name := range []string{"bin", "lib", "lib64"} {
		must(0, os.Symlink("usr/"+name, dir+"/"+name))
	}
	flags := []string{"--runtime", runtime, "--rootfs", dir}
	for _, path := range append(must(filepath.Glob("/etc/java-*")), "/usr", "/etc/alternatives") {
		flags = append(flags, "--mount", path+":"+path+":ro")
	}
	return flags
}

func TestTheJVMSeesTheJobsLimits(t *testing.T) {
	needContainers(t)
	needPrograms(t, "java")
	s := serve(t)
	for _, runtime := range runtimes {
		run := append([]string{"run", "--memory", "256M", "--cpus", "1"}, hostRootfs(t, runtime)...)
		s.jobc(append(run, "java", "-Xlog:gc+init", "-version")...).want(0, holding(`CPUs: \d+ total, 1 available`, "Memory: 256M\n"), anything)
	}
}
