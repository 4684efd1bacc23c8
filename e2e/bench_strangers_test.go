package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// contestant is one way to run `true`, which takes part in every so many rounds.
type contestant struct {
	name  string
	every int
	run   func()
}

// raceTrue times each contestant after a pause, and after one run that is not timed.
func raceTrue(title string, rounds int, pause time.Duration, all []contestant) {
	for _, c := range all {
		c.run()
	}
	compare(title, rounds, func(r *race, n int) {
		for _, c := range all {
			if n%c.every == 0 {
				quiet(pause)
				r.time(c.name, 1, c.run)
			}
		}
	})
}

func mustSucceed(status *jobv1.JobStatus) {
	if !status.GetSucceeded() {
		panic(status.String())
	}
}

func BenchmarkStrangersCode(b *testing.B) {
	needOwnRun(b)
	needPrograms(b, "busybox", "runc", "runsc", "sshd")
	registry := newRegistry(b)
	image := registry.push("busybox", busyboxImage(v1.Config{}, nil))
	var config string
	for _, runtime := range []string{"runc", "gvisor"} {
		config += fmt.Sprintf("pools.%s = {runtime = %[1]q, image = %q}\npools.warm-%[1]s = {runtime = %[1]q, image = %[2]q, warm = 2}\n", runtime, image)
	}
	s := registry.serve(b, config)
	c := s.client()
	runToEnd := func(pool string) func() {
		return func() {
			mustSucceed(must(c.RunToEnd(b.Context(), &jobv1.RunToEndRequest{Job: &jobv1.RunJobRequest{Program: "true", Pool: pool}})).GetStatus())
		}
	}

	all := []contestant{{"RunToEnd", 1, runToEnd("default")}, {"RunToEnd, runc", 5, runToEnd("runc")}}
	if _, err := exec.LookPath("bwrap"); err != nil {
		fmt.Println("bwrap is not installed, so it is left out")
	} else {
		flags := "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 " +
			"--proc /proc --dev /dev --tmpfs /tmp /usr/bin/true"
		all = append(all, contestant{"bwrap", 1, func() { succeed(exec.Command("bwrap", strings.Fields(flags)...)) }})
	}
	if _, err := exec.LookPath("containerd"); err != nil {
		fmt.Println("containerd is not installed, so it is left out")
	} else {
		ctr := startContainerd(b, openDir(b))[0]
		all = append(all, contestant{ctr.name, 5, func() { succeed(ctr.run("true")) }})
	}
	raceTrue("Run `true` with one call on an open connection, or with a peer's command", 200, 50*time.Millisecond, all)

	for _, runtime := range []string{"gvisor", "runc"} {
		raceTrue("RunToEnd of `true` in "+runtime, 30, 400*time.Millisecond, []contestant{{"warm", 1, runToEnd("warm-" + runtime)}, {"cold", 1, runToEnd(runtime)}})
	}

	all = nil
	for _, pool := range []string{"default", "runc", "gvisor"} {
		id := must(c.Submit(b.Context(), &jobv1.RunJobRequest{Sandbox: true, Pool: pool})).GetId()
		all = append(all, contestant{strings.TrimSuffix("ExecToEnd, "+pool, ", default"), 1, func() {
			mustSucceed(must(c.ExecToEnd(b.Context(), &jobv1.ExecToEndRequest{Command: &jobv1.ExecJobRequest{Id: id, Program: "true"}})).GetStatus())
		}})
	}
	ssh := startSSH(b, openDir(b))[0]
	all = append(all, contestant{ssh.name, 1, func() { succeed(ssh.run("true")) }})
	raceTrue("Run `true` in a live sandbox on an open connection, or with ssh", 60, 50*time.Millisecond, all)
}
