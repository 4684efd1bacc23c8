package cdi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobd/jobd/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

// spec returns a spec file whose devices all have the same edits.
func spec(kind, edits string, names ...string) string {
	text := fmt.Sprintf("cdiVersion: 1.1.0\nkind: %s\ndevices:\n", kind)
	for _, name := range names {
		text += fmt.Sprintf("- {name: %q, containerEdits: {%s}}\n", name, edits)
	}
	return text
}

func TestResolve(t *testing.T) {
	r := Open(write(t, t.TempDir(), "toy.yaml", `
cdiVersion: 0.7.0
kind: example.com/toy
containerEdits:
  env: [TOY=none, DRIVER=1]
  deviceNodes: [{path: /dev/null}]
  mounts: [{hostPath: /usr/lib, containerPath: /opt/toy/lib, options: [ro, nosuid, nodev, rbind, rprivate]}]
  hooks: [{hookName: createContainer, path: /bin/true, args: [link, a], env: [A=b], timeout: 3}]
devices:
- name: zero
  containerEdits:
    env: [TOY=zero]
    deviceNodes: [{path: /dev/toy0, hostPath: /dev/zero, permissions: r}]
    additionalGids: [44, 0]
- name: numbered
  containerEdits:
    deviceNodes:
    - {path: /dev/toy/disk, type: b, major: 240, minor: 300, permissions: wm}
    - {path: /dev/toy/full, hostPath: /dev/full, fileMode: 0o444}
    - {path: /dev/toy/shut, hostPath: /dev/random, permissions: none}
    mounts: [{hostPath: /var/tmp, containerPath: /spool}]
    hooks: [{hookName: createRuntime, path: /bin/false}]
    additionalGids: [44, 45]
- name: other
  containerEdits: {env: [OTHER=1]}
`))
	got, err := r.Resolve("example.com/toy=zero", "example.com/toy=numbered", "example.com/toy=numbered")
	want := worker.Devices{
		Nodes: []worker.DeviceNode{
			{Path: "/dev/null", Major: 1, Minor: 3, Permissions: 0o600},
			{Path: "/dev/toy0", Major: 1, Minor: 5, Permissions: 0o400},
			{Path: "/dev/toy/disk", Block: true, Major: 240, Minor: 300, Permissions: 0o200},
			{Path: "/dev/toy/full", Major: 1, Minor: 7, Permissions: 0o400},
			{Path: "/dev/toy/shut", Major: 1, Minor: 8},
		},
		Mounts: []worker.Mount{{Source: "/var/tmp", Target: "/spool"}, {Source: "/usr/lib", Target: "/opt/toy/lib", ReadOnly: true}},
		Env:    []string{"TOY=zero", "DRIVER=1"},
		Groups: []uint32{44, 45},
		Hooks: []worker.Hook{
			{Stage: "createRuntime", Path: "/bin/false"},
			{Stage: "createContainer", Path: "/bin/true", Args: []string{"link", "a"}, Env: []string{"A=b"}, TimeoutSeconds: 3},
		},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
	if got, err := r.Resolve(); err != nil || !reflect.DeepEqual(got, worker.Devices{}) {
		t.Errorf("no names gave %+v, %v", got, err)
	}
}

func TestEditsThatJobsCannotHaveAreRefused(t *testing.T) {
	for edits, want := range map[string]string{
		"intelRdt: {closID: gold}":                                                 "intelRdt",
		"netDevices: [{hostInterfaceName: eth7, name: net0}]":                      "netDevices",
		"mounts: [{hostPath: tmpfs, containerPath: /x, type: tmpfs}]":              `type "tmpfs" at "/x"`,
		"mounts: [{hostPath: /tmp, containerPath: /x, options: [rbind, rshared]}]": `option "rshared"`,
		"deviceNodes: [{path: /dev/pipe, type: p}]":                                `"/dev/pipe" of the type "p"`,
		"deviceNodes: [{path: /dev/big, type: c, major: 4097, minor: 1}]":          "4097:1",
		"deviceNodes: [{path: /dev/unplugged}]":                                    "/dev/unplugged",
		"deviceNodes: [{path: /dev/x, hostPath: /etc/passwd}]":                     "not a device",
		"deviceNodes: [{path: /dev/zero, type: b}]":                                "type mismatch",
	} {
		_, err := Open(write(t, t.TempDir(), "a.yaml", spec("example.com/toy", edits, "a"))).Resolve("example.com/toy=a")
		if !errors.Is(err, worker.ErrUnsupported) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "example.com/toy=a") {
			t.Errorf("%s: got %v, want %s", edits, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]string{"nvidia.com/gpu=0:1": "nvidia.com/gpu", "a/b=c": "a/b"} {
		if got, err := Class(name); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	r := Open(t.TempDir())
	for _, name := range []string{"", "/dev/zero", "gpu=0", "a.com/gpu", "a.com/gpu=", "a.com/gpu=0,1", "a.com/gpu=\x1b[2J\n0", "a.com/gpu=" + strings.Repeat("0", 1<<20)} {
		if _, err := r.Resolve(name); !errors.Is(err, worker.ErrInvalid) || len(err.Error()) > 200 || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%.30q: got %.300q", name, err)
		}
	}
}

func TestChangesAreSeen(t *testing.T) {
	static, dynamic := t.TempDir(), filepath.Join(t.TempDir(), "later")
	r := Open(static, dynamic)
	expect := func(env string, problems ...string) {
		t.Helper()
		got, err := r.Resolve("example.com/toy=a")
		if strings.Join(got.Env, " ") != env || errors.Is(err, worker.ErrUnsupported) != (env == "") {
			t.Errorf("got %q, %v; want %q", got.Env, err, env)
		}
		if got := r.Problems(); !slices.EqualFunc(got, problems, strings.Contains) || strings.Contains(strings.Join(got, ""), "\n") {
			t.Errorf("got the problems %q, want %q", got, problems)
		}
	}
	expect("")
	write(t, static, "a.yaml", spec("example.com/toy", "env: [V=1]", "a"))
	expect("V=1")
	write(t, static, "misspelt.yaml", spec("example.com/toy", "environment: [V=1]", "b"))
	expect("V=1", "misspelt.yaml")
	os.Mkdir(dynamic, 0o755)
	write(t, dynamic, "a.yaml", spec("example.com/toy", "env: [V=2]", "a"))
	expect("V=2", "misspelt.yaml")
	write(t, dynamic, "b.yaml", spec("example.com/toy", "env: [V=3]", "a"))
	expect("", "misspelt.yaml", "conflicting", "conflicting")
	os.RemoveAll(dynamic)
	os.WriteFile(dynamic, nil, 0o644)
	expect("V=1", "misspelt.yaml", "not a directory")
}

func TestGPUs(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "nvidia.yaml", spec("nvidia.com/gpu", "env: [A=1]", "10", "2", "0", "0:1", "all", "GPU-8f3b"))
	write(t, dir, "amd.yaml", spec("amd.com/gpu", "env: [A=1]", "1", "all"))
	write(t, dir, "toy.yaml", spec("example.com/gpu", "env: [A=1]", "0"))
	if got, want := Open(dir).GPUs(), []string{"amd.com/gpu=1", "nvidia.com/gpu=0", "nvidia.com/gpu=2", "nvidia.com/gpu=10"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
