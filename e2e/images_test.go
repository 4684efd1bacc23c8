package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// fetching is the line that a pull may print, if it lasts long enough.
const fetching = "(jobc: fetching the image .*\n)?"

func TestAJobFromAnImage(t *testing.T) {
	needContainers(t)
	r := newRegistry(t)
	image := busyboxImage(v1.Config{Env: []string{"VERSION=3.13"}}, map[string]string{"bin/python": "#!/bin/sh\necho python $VERSION; . ./$1"})
	python := r.push("python:3.13", image)
	tool := func(word string) v1.Image {
		return busyboxImage(v1.Config{Entrypoint: []string{"echo", word}, Cmd: []string{"default"}, WorkingDir: "/bin", User: "root"}, nil)
	}
	s := r.serve(t, fmt.Sprintf("pools.sandbox.runtime = 'gvisor'\npools.tools = {runtime = 'runc', image = %q}", r.push("tool", tool("old"))))

	script := writeFile(t, t.TempDir()+"/job.py", "echo out; echo err >&2; echo made >result; exit 3")
	s.jobc("run", "--pool", "sandbox", "--image", python, "--input", script, "--", "python", "job.py").want(3, "python 3.13\nout\n", fetching+"err\n")
	id := s.newest()
	s.jobc("status", id).want(0, "STOPPED 3\n", "")
	s.curl("/v1/jobs/"+id+"/files/result").want(0, "made\n", "")
	s.jobc("describe", id).want(0, holding("Runtime: +gvisor\nImage: +"+python+"\nDigest: +"+must(image.Digest()).String(), "Peak memory"), "")
	s.jobc("trace", id).refused("tracing")

	s.jobc("run", "--pool", "tools").want(0, "old default\n", fetching)
	s.jobc("list", "-n", "1").want(0, holding(`\(the command of `+r.host+`/tool.*\)`), anything)
	s.jobc("run", "--pool", "tools", "--no-entrypoint", "sh", "-c", "echo $PWD $(id -u)").want(0, "/bin 0\n", "")
	r.push("tool", tool("new"))
	s.jobc("run", "--pool", "tools", "--", "mine").want(0, "old mine\n", "")
	s.jobc("run", "--pool", "tools", "--pull", "--", "mine").want(0, "new mine\n", fetching)
	if pulls := r.pulls.Load(); pulls != 1 {
		t.Errorf("the layer that all three share was pulled %d times", pulls)
	}

	s.jobc("run", "--pool", "tools", "--image", r.host+"/none:1").want(125, "", fetching+`jobc: .*\(start-failed\).*none:1.*\n`)
	s.jobc("run", "--pool", "tools", "--image", python).want(125, "", "jobc: .*(program|command).*\n")
	s.jobc("run", "--pool", "tools", "--image", r.host+"/Not valid").refused("Not valid")
	s.jobc("run", "--pool", "tools", "").refused("name is empty")
	s.jobc("pool").want(0, holding("IMAGE\n", "\ntools .*"+r.host+"/tool"), "")
	s.stopClean()
}

func TestAnImagesUserIsTheOwnersAccountOnTheHost(t *testing.T) {
	needContainers(t)
	l := newLab(t, "")
	r := newRegistry(t)
	image := r.push("app:1", busyboxImage(v1.Config{User: "app", WorkingDir: "/srv/app"}, map[string]string{
		"etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n",
	}))
	s := l.serve(r.newServer(t, ""))
	data := openDir(t)
	for name, group := range map[string]int{"project": 64100, "jobd": 64101, "root": 0} {
		must(0, errors.Join(os.Mkdir(data+"/"+name, 0o700), os.Chown(data+"/"+name, 0, group), os.Chmod(data+"/"+name, 0o770)))
	}
	const script = "echo $(whoami) $HOME $PWD; for d in project jobd root; do touch /data/$d/$USER 2>/dev/null; done; true"
	for _, runtime := range []string{"runc", "gvisor"} {
		run := func(user ...string) result {
			flags := []string{"run", "--runtime", runtime, "--image", image, "--run-as", "alice", "--mount", data + ":/data"}
			return s.jobc(slices.Concat(flags, user, []string{"sh", "-c", script})...)
		}
		run().want(0, "app /home/app /srv/app\n", fetching)
		run("--user", "root").want(0, "root /root /srv/app\n", "")
		run("--user", "alice").want(125, "", holding(`the image has no user "alice"`))
		s.jobc("run", "--runtime", runtime, "--image", image, "--workdir", "/bin", "touch", "new").want(1, "", holding("--user picks another"))
		made := sh(t, data, "stat -c '%n %u:%g' */*; rm */*")
		if made != "project/app 64001:64001\nproject/root 64001:64001\n" {
			t.Errorf("%s made %q", runtime, made)
		}
	}
}

func TestOnePullForManyJobs(t *testing.T) {
	needContainers(t)
	r, held := newRegistry(t), make(chan struct{})
	image := r.push("app:1", busyboxImage(v1.Config{Cmd: []string{"echo", "hello"}}, nil))
	r.held.Store(&held)
	s, flags := r.serve(t, ""), []string{"--runtime", "runc", "--image", image}
	line := "jobc: fetching the image " + image + "\n"

	term := newTerminal(t, 30, 100)
	watched := term.start(s.command(append([]string{"run"}, flags...)...))
	term.await(`fetching the image ` + image + `(?s:.*)\[=+ +\] \S+iB of \S+MiB`)
	waited, stopped, array := s.submit(flags...), s.submit(flags...), s.submit(append(flags, "--array", "1-3")...)
	followers := map[string]*running{
		"hello\n": s.background(append([]string{"run"}, flags...)...), "STOPPED 0\n": s.background("wait", waited),
		`(\{[^\n]*"(output|status|offset|attempt)"[^\n]*\n)+`: s.background("stream", "--json", waited),
	}
	for _, follower := range followers {
		eventually(t, func() string { return map[bool]string{true: "it shows no pull"}[follower.stderr.String() != line] })
	}
	s.jobc("describe", waited).want(0, holding("Status: +CREATED", `Fetching: +\S+iB of \S+MiB`), "")
	s.jobc("stop", stopped).want(0, `STOPPED \(cancelled\)\n`, "")

	close(held)
	term.await(`\r +\rhello\r\n`)
	term.finish(watched, 0)
	for stdout, follower := range followers {
		if got := follower.finish().want(0, stdout, line); strings.Contains(got.stdout, `"pull"`) {
			t.Errorf("on stdout: %s", got.stdout)
		}
	}
	s.jobc("stream", array).want(0, "hello\nhello\nhello\n", fetching)
	if pulls := r.pulls.Load(); pulls != 1 {
		t.Errorf("it was pulled %d times", pulls)
	}
}

func TestWhichImagesAndMountsAUserMayHave(t *testing.T) {
	needContainers(t)
	r, data, image := newRegistry(t), openDir(t), busyboxImage(v1.Config{}, nil)
	listed, other := r.push("team/app:1", image), r.push("other:1", image)
	writeFile(t, data+"/shared/file", "shared\n")
	writeFile(t, data+"/private/file", "private\n")
	must(0, os.Chmod(data+"/shared", 0o777))
	must(0, os.Symlink("../private", data+"/shared/link"))
	s := r.serve(t, `
pools.default.runtime = "runc"
users.plain.role = "operator"
users.narrow = {role = "operator", allow = ["/usr/bin/true"]}
`)
	s.jobc("user", "set", "lister", "--role", "operator", "--allow", "/usr/bin/true", "--images", r.host+"/team/*", "--mounts", data+"/shared:ro").
		want(0, holding("images=.*/team/.* mounts="+data+"/shared:ro"), "")
	plain, narrow, lister := s.issue("plain"), s.issue("narrow"), s.issue("lister")

	s.jobc("run", "--image", other, "echo", "hi").want(0, "hi\n", fetching)
	plain.jobc("run", "--image", other, "echo", "hi").want(125, "", holding("no public address; an admin allows that registry with images"))
	narrow.jobc("run", "--image", other, "/usr/bin/true").refused("images")
	lister.jobc("run", "--image", other, "true").refused("images")
	lister.jobc("run", "--image", listed, "--mount", data+"/shared:/data:ro", "sh", "-c", "cat /data/file; touch /data/new").want(1, "shared\n", holding("Read-only"))
	lister.jobc("describe", lister.newest()).want(0, holding("Mount: +"+data+"/shared:/data:ro\n"), "")
	plain.jobc("run", "--image", other, "--mount", data+"/shared:/data:ro", "true").refused("mounts")
	for _, mount := range []string{"/shared:/data", "/private:/data:ro", "/shared/../private:/data:ro"} {
		lister.jobc("run", "--image", listed, "--mount", data+mount, "true").refused("mounts")
	}
	lister.jobc("run", "--image", listed, "--mount", data+"/shared/link:/data:ro", "cat", "/data/file").want(125, "", "jobc: .*shared/link.*\n")
	s.jobc("run", "--mount", "data:/data", "true").refused("is not a mount; write")
	s.jobc("run", "--image", listed, "--mount", s.state+":/data", "true").want(125, "", "jobc: .*"+s.state+".*\n")

	must(0, must(layout.Write(data+"/layout", empty.Index)).AppendImage(image))
	must(0, tarball.WriteToFile(data+"/saved.tar", must(name.NewTag(listed)), image))
	for _, local := range [][2]string{{"--image", "oci:" + data + "/layout"}, {"--image", "docker-archive:" + data + "/saved.tar"}, {"--rootfs", busyboxDir(t)}} {
		s.jobc("run", local[0], local[1], "echo", "hi").want(0, "hi\n", fetching)
		plain.jobc("run", local[0], local[1], "echo", "hi").refused("admin")
	}
}
