package e2e

import (
	"database/sql"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// stocked returns a server with this many jobs, of which a tenth are queued in its paused pool. It
// copies the rows of two real jobs, since to run a million would take hours.
func stocked(b *testing.B, jobs int, args ...string) *server {
	s := (&server{config: "pools.default.slots = 1", args: args}).start(b)
	ended := s.ranJob("--label", "kind=old", "echo", "done")
	s.jobc("pool", "pause", "default")
	queued := s.submit("--priority=-1", "sleep", "3600")
	s.stop()
	db := must(sql.Open("sqlite", s.state+"/jobd.db?_pragma=cache_size(-500000)"))
	db.SetMaxOpenConns(1) // a temporary table belongs to one connection
	must(db.Exec(`CREATE TEMP TABLE copies AS
			WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1 - 2)
			SELECT (SELECT MIN(seq) FROM jobs) - ($1 - i) * 1000000 AS new, (SELECT seq FROM jobs WHERE id = IIF(i > $1 * 0.9 - 1, $3, $2)) AS old FROM n`, jobs, ended, queued))
	copyRows := func(table, key, changes string) {
		must(db.Exec(`CREATE TEMP TABLE copied AS SELECT new, ` + table + `.* FROM copies CROSS JOIN ` + table + ` ON ` + key + ` = old;
			UPDATE copied SET ` + key + ` = new` + changes + `;
			ALTER TABLE copied DROP COLUMN new;
			INSERT INTO ` + table + ` SELECT * FROM copied;
			DROP TABLE copied`))
	}
	copyRows("jobs", "seq", ", root = new, created_at = new, id = LOWER(HEX(RANDOMBLOB(18))), number = 2 + rowid")
	copyRows("requests", "job", ", key = HEX(RANDOMBLOB(13))")
	copyRows("labels", "job", "")
	must(db.Exec(`
		INSERT INTO outputs (job, attempt, bytes, owner) SELECT new, attempt, bytes, owner FROM copies CROSS JOIN (SELECT * FROM outputs LIMIT 1) ON job = old;
		INSERT INTO events (id, owner, state, attempt) SELECT id, owner, state, attempt FROM jobs LIMIT 100000;
		UPDATE totals SET last_number = (SELECT MAX(number) FROM jobs);
		UPDATE kept_output SET bytes = (SELECT SUM(bytes) FROM outputs);
		UPDATE demands SET queued = (SELECT COUNT(*) FROM jobs WHERE state = 6) WHERE queued > 0`))
	must(0, db.Close())
	s.restart()
	if got := must(s.client().ListPools(b.Context(), &jobv1.ListPoolsRequest{})).GetPools()[0].GetQueued(); int(got) != jobs/10 {
		b.Fatalf("%d are queued", got)
	}
	return s
}

// BenchmarkHistory compares a server that has 1,000 jobs with one that has 1,000,000, in turns.
func BenchmarkHistory(b *testing.B) {
	const rounds, batch = 15, 20
	servers := []*server{stocked(b, 1000), stocked(b, 1_000_000)}
	clients := []*client.Client{servers[0].client(), servers[1].client()}
	times, ctx := map[string]*[2][]time.Duration{}, b.Context()
	names := []string{"submit", "dispatch", "list", "list-queued", "list-label"}
	for _, name := range names {
		times[name] = new([2][]time.Duration)
	}
	for round := range 2 * rounds {
		side := round % 2
		c := clients[side]
		measure := func(name string, count int, work func()) {
			began := time.Now()
			work()
			times[name][side] = append(times[name][side], time.Since(began)/time.Duration(count))
		}
		var last string
		for range batch {
			measure("submit", 1, func() { last = must(c.Submit(ctx, &jobv1.RunJobRequest{Program: "true", Priority: 1})).GetId() })
			for name, request := range map[string]*jobv1.ListJobsRequest{
				"list": {}, "list-queued": {States: []jobv1.JobState{jobv1.JobState_JOB_STATE_QUEUED}}, "list-label": {Labels: map[string]string{"kind": "old"}},
			} {
				measure(name, 1, func() {
					if page := must(c.ListJobs(ctx, request)); len(page.GetJobs()) != 100 {
						b.Fatalf("%s gave %d jobs", name, len(page.GetJobs()))
					}
				})
			}
		}
		// This one keeps the rest of the queue from starting.
		blocker := must(c.Submit(ctx, &jobv1.RunJobRequest{Program: "sleep", Args: []string{"3600"}})).GetId()
		measure("dispatch", batch, func() {
			must(c.UpdatePool(ctx, &jobv1.UpdatePoolRequest{Name: "default", Paused: new(false)}))
			must(c.Wait(ctx, last))
		})
		must(c.UpdatePool(ctx, &jobv1.UpdatePoolRequest{Name: "default", Paused: new(true)}))
		must(c.StopJob(ctx, &jobv1.StopJobRequest{Id: blocker}))
	}
	fmt.Println("\nWith many stored jobs")
	for _, name := range names {
		small, large := median(times[name][0]), median(times[name][1])
		fmt.Printf("  %-12s %9v with 1,000 jobs, %9v with 1,000,000: %.2f times\n", name, small, large, float64(large)/float64(small))
	}
	fmt.Printf("  jobd's peak RSS with 1,000,000: %d kB\n", kilobytes(servers[1].pid(), "status", "VmHWM"))
}

// BenchmarkSlurmCommands times whole commands of an account that has 100 jobs queued, among 100,000 of another user's.
func BenchmarkSlurmCommands(b *testing.B) {
	dir := openDir(b)
	s := stocked(b, 100_000, "--socket", dir+"/jobd.sock")
	s.jobc("user", "set", "unix:daemon", "--role", "operator").want(0, anything, "")
	succeed(exec.Command("cp", bin+"/jobc", dir))
	succeed(exec.Command(dir+"/jobc", "slurm", "install", dir))
	run := func(uid uint32, line string) string {
		argv := strings.Fields(line)
		command := exec.Command(dir+"/"+argv[0], argv[1:]...)
		command.Dir = dir
		command.Env = []string{"JOBC_SOCKET=" + dir + "/jobd.sock", "HOME=/nonexistent"}
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return strings.TrimSpace(execute(b, command).want(0, anything, "").stdout)
	}
	const daemon = 1
	var own string
	for range 100 {
		own = run(daemon, "sbatch --parsable --wrap true")
	}
	compare("With 100,000 stored jobs, of which 10,000 are queued: the whole client process", 30, func(r *race, _ int) {
		for _, c := range []struct {
			name  string
			uid   uint32
			line  string
			lines int
		}{
			{"squeue -u, 100 rows", daemon, "squeue -u daemon", 101},
			{"sacct -j, queued", daemon, "sacct -j " + own, 3},
			{"sacct -j, ended", 0, "sacct -j 50000", 4},
			{"squeue, 10,100 rows", 0, "squeue", 10_101},
			{"squeue -u, another's", 0, "squeue -u daemon", 101},
		} {
			r.time(c.name, 1, func() {
				if got := strings.Count(run(c.uid, c.line), "\n") + 1; got != c.lines {
					b.Fatalf("%s gave %d lines", c.line, got)
				}
			})
		}
	})
}
