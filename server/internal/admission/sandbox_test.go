package admission

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue/queuetest"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

const sandboxConfig = `
gpus = ["example.com/gpu=0"]

[pools]
sandbox = {runtime = "gvisor", fallback = ["runc"], image = "python:3.13"}
local = {runtime = "runc", image = "oci:/srv/base"}
plain = {runtime = "process"}
out = {runtime = "external"}

[groups]
data = {role = "operator", mounts = ["/srv/data:ro"], images = ["alpine"], devices = ["example.com/sensor"]}
more = {mounts = ["/srv/data/own", "/srv/data/own/deep/"], images = ["example.com/team/*"], devices = ["example.com/camera=0"], networks = ["bridge"], max_gpus = 1}

[users]
root = {role = "admin"}
tied = {role = "admin", allow = ["/bin/true"], mounts = ["/srv"], max_gpus = 0}
ann = {role = "operator"}
bob = {groups = ["data", "more"]}
cat = {role = "operator", allow = ["/bin/true"]}
nia = {role = "operator", images = ["none"]}
dan = {role = "operator", allow = ["/bin/true"], images = ["python:3.13"]}
`

func newPolicy(t *testing.T) *policy.Policy { return queuetest.New(t, sandboxConfig, nil).Policy() }

// sandboxVerdict gives "ok RUNTIME IMAGE" for what the policy lets in.
func sandboxVerdict(r *jobv1.RunJobRequest, err error) string {
	if err != nil {
		return verdict(err)
	}
	return fmt.Sprintf("ok %s %s", r.GetRuntime(), r.GetImage())
}

func TestWhoMayHaveWhat(t *testing.T) {
	p := newPolicy(t)
	mount := func(source string, readOnly bool) string {
		return fmt.Sprintf(`mounts {source: %q target: "/mnt/a" read_only: %v}`, source, readOnly)
	}
	for _, c := range []struct{ user, request, want string }{
		{"ann", ``, "ok process"},
		{"ann", `runtime: "RUNC" image: "alpine"`, "ok runc alpine"},
		{"ann", `pool: "sandbox"`, "ok gvisor python:3.13"},
		{"ann", `runtime: "vm"`, "invalid: there is no runtime"},
		{"root", `pool: "sandbox" runtime: "process"`, "denied: the pool sandbox does not allow"},
		{"root", `pool: "sandbox" runtime: "runc"`, "denied: the pool sandbox does not allow"}, // a fallback is not a choice
		{"ann", `runtime: "runc"`, "invalid: the runtime runc needs an image"},
		{"ann", `pool: "plain" image: "alpine"`, `unsupported: the runtime process lacks the capability "images"; give --pool local or --pool sandbox`},
		{"ann", `pull: true`, "invalid: --pull"},
		{"root", `pool: "out" gpus: 1`, "invalid: the pool out is external"},

		{"ann", `runtime: "runc" image: "Not An Image"`, "invalid: "},
		{"ann", `runtime: "runc" image: "oci:/srv/base"`, "denied: only admins"},
		{"ann", `pool: "local" image: "docker-archive:/root/a.tar"`, "denied: only admins"},
		{"ann", `pool: "local"`, "ok runc oci:/srv/base"},
		{"root", `runtime: "runc" image: "docker-archive:/a.tar"`, "ok runc"},
		{"bob", `runtime: "runc" image: "docker.io/library/alpine:3"`, "ok runc"},
		{"bob", `runtime: "runc" image: "example.com/team/a/b"`, "ok runc"},
		{"bob", `runtime: "runc" image: "example.com/team-b/a"`, "denied: you may not run the image"},
		{"cat", `runtime: "runc" image: "alpine"`, "denied: you may not run the image"},
		{"cat", `pool: "sandbox"`, "denied: you may not run the image"},
		{"cat", `pool: "local"`, "denied: you may not run the image"},
		{"nia", `pool: "sandbox" image: "none"`, "denied: you may not run the image"},
		{"dan", `pool: "sandbox"`, "ok gvisor python:3.13"},
		{"dan", `pool: "sandbox" image: "python"`, "denied: you may not run the image"},

		{"root", `pool: "sandbox" rootfs: "/usr"`, "ok gvisor"},
		{"root", `runtime: "runc" rootfs: "."`, "invalid: --rootfs"},
		{"root", `runtime: "runc" rootfs: "/usr" image: "alpine"`, "invalid: give either"},
		{"ann", `runtime: "runc" rootfs: "/none"`, "denied: --rootfs"}, // and so learns nothing of the server's files
		{"tied", `runtime: "runc" rootfs: "/usr"`, "denied: --rootfs"},

		{"root", mount("/etc", false), "ok"},
		{"tied", mount("/etc", true), "denied: you may not mount"},
		{"ann", mount("/srv/data", true), "denied: you may not mount"},
		{"bob", mount("/srv/data/a", true), "ok"},
		{"bob", mount("/srv/data/a", false), `denied: you may mount "/srv/data/a" only with :ro`},
		{"bob", mount("/srv/data/own/a", false), "ok"},
		{"bob", mount("/srv/data/own/..", false), "denied: you may mount"},
		{"bob", mount("/srv/data/../secret", true), "denied: you may not mount"},
		{"bob", mount("/srv/database", true), "denied: you may not mount"},
		{"bob", mount("data", true), "invalid: the mount"},
		{"root", strings.Repeat(mount("/a", true), 65), "invalid: there are more mounts"},

		{"ann", `network: NETWORK_BRIDGE`, "denied: you may not use that network"},
		{"bob", `network: NETWORK_BRIDGE`, "ok"},
		{"bob", `network: NETWORK_HOST`, "denied: you may not use that network"},

		{"root", `devices: "example.com/camera=1"`, "ok"},
		{"root", `devices: "/dev/sda"`, "invalid: "},
		{"root", `devices: "example.com/gpu=all"`, "invalid: the devices of example.com/gpu are GPUs"},
		{"root", `pool: "sandbox" devices: "example.com/camera=1"`, `unsupported: the runtime gvisor lacks the capability "devices"`},
		{"ann", `devices: "example.com/sensor=a"`, "denied: you may not use the device"},
		{"bob", `devices: ["example.com/sensor=a", "example.com/camera=0"]`, "ok"},
		{"bob", `devices: "example.com/camera=1"`, "denied: you may not use the device"},
		{"root", `gpus: 8`, "ok"},
		{"root", `gpus: -1`, "invalid: the count of GPUs"},
		{"tied", `gpus: 1`, "denied: the most GPUs"},
		{"ann", `gpus: 1`, "denied: the most GPUs"},
		{"bob", `gpus: 1`, "ok"},
		{"bob", `gpus: 2`, "denied: the most GPUs that you may ask for is 1"},
	} {
		user, request := must(p.Find(c.user)), queuetest.Request(t, c.request)
		_, err := applyDefaults(p, user, request)
		if err == nil {
			_, err = p.CheckSandbox(user, job.Spec{Request: request})
		}
		if got := sandboxVerdict(request, err); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s, %.100s: got %q, want %q", c.user, c.request, got, c.want)
		}
	}
}

func TestARestoreStaysInItsRuntime(t *testing.T) {
	p := newPolicy(t)
	for text, want := range map[string]string{
		`pool: "sandbox" runtime: "runc"`:               "ok runc", // it had fallen back
		`pool: "plain" runtime: "runc" image: "alpine"`: "denied: the pool plain does not allow",
	} {
		request := queuetest.Request(t, text+" network: NETWORK_NONE")
		if _, err := p.CheckSandbox(must(p.Find("ann")), job.Spec{Request: request, RestoredFrom: "saved"}); !strings.HasPrefix(sandboxVerdict(request, err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestANetworkIsCheckedAgainAtTheLaunch(t *testing.T) {
	p := newPolicy(t)
	for _, text := range []string{"network: NETWORK_HOST", "network: NETWORK_BRIDGE"} {
		if _, err := p.CheckSandbox(must(p.Find("ann")), job.Spec{Request: queuetest.Request(t, text+` pool: "plain"`)}); !errors.Is(err, policy.ErrDenied) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestMountsAreKeptWithinTheirGrants(t *testing.T) {
	spec := worker.Spec{Mounts: []worker.Mount{{Source: "/srv/data/own/deep/a"}, {Source: "/srv/data/own/a", ReadOnly: true}}}
	must(newPolicy(t).Find("bob")).Confine(&spec)
	if spec.Mounts[0].Within != "/srv/data/own" || spec.Mounts[1].Within != "/srv/data" {
		t.Errorf("got %+v", spec.Mounts)
	}
}

func TestACommandInAJobIsHeldToTheAllowList(t *testing.T) {
	p := newPolicy(t)
	for _, c := range []struct {
		user, request string
		allow         []string
		err           error
	}{
		{"cat", ``, []string{"/bin/true"}, nil},
		{"cat", `image: "python:3.13"`, nil, policy.ErrDenied},
		{"tied", `rootfs: "/usr"`, nil, policy.ErrDenied},
		{"dan", `image: "python:3.13"`, nil, nil},
	} {
		if allow, err := p.AllowInside(must(p.Find(c.user)), queuetest.Request(t, c.request)); !slices.Equal(allow, c.allow) || !errors.Is(err, c.err) {
			t.Errorf("%s, %s: got %q, %v", c.user, c.request, allow, err)
		}
	}
}
