package worker

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Runtimes lists those that the conformance suite runs against: each test that calls inEachRuntime.
var Runtimes func() []Runtime

// Remote is a runtime of the suite whose machine each test has to start.
type Remote struct {
	Like Runtime // for its name and capabilities
	Open func(*testing.T) (Runtime, *Image)
}

// Remotes is added to by the files that can start those machines.
var Remotes []Remote

// rig is a worker that starts every job in one runtime.
type rig struct {
	*Worker
	runtime Runtime
	can     Capabilities
	image   *Image
}

func (r rig) Start(spec Spec) (*Attempt, error) {
	if spec.Runtime = r.runtime; spec.Image == nil {
		spec.Image = r.image
	}
	return r.Worker.Start(spec)
}

// reopen returns the next worker, once this one is closed.
func (r rig) reopen(t *testing.T) rig {
	t.Helper()
	r.Worker = workerIn(t, string(r.dir))
	return r
}

// small is a limit of memory that a job fits in.
func (r rig) small() Limits {
	if r.can.Remote && !r.can.Enforces.MemoryLimit {
		return Limits{}
	} else if r.ownKernel() {
		return Limits{MemoryBytes: 96 << 20}
	}
	return Limits{MemoryBytes: 32 << 20}
}

func (r rig) ownKernel() bool { return !r.can.Seccomp && !r.can.Remote }

func inEachRuntime(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	inRuntimesThat(t, func(Capabilities) bool { return true }, test)
}

func inLocalRuntimes(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	inRuntimesThat(t, func(can Capabilities) bool { return !can.Remote }, test)
}

func inRuntimesThat(t *testing.T, able func(Capabilities) bool, test func(*testing.T, rig)) {
	t.Helper()
	var all []Remote
	if !testing.Short() { // they have nothing to do with this kernel
		all = slices.Clone(Remotes)
	}
	for _, runtime := range Runtimes() {
		all = append(all, Remote{runtime, func(t *testing.T) (Runtime, *Image) {
			if runtime.Capabilities().Images {
				return runtime, &Image{Layers: []string{busybox(t)}, Digest: "busybox", User: "nobody"}
			}
			return runtime, nil
		}})
	}
	for _, one := range all {
		if !able(one.Like.Capabilities()) {
			continue
		}
		t.Run(one.Like.Name(), func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			r := rig{can: one.Like.Capabilities()}
			r.runtime, r.image = one.Open(t)
			_, err := r.runtime.Probe(t.Context())
			need(t, err)
			r.Worker = openWorker(t, t.TempDir(), !r.can.Remote)
			test(t, r)
		})
	}
}

func hasImages(can Capabilities) bool { return can.Images && !can.Remote }

// busybox makes a layer.
func busybox(t *testing.T) string {
	t.Helper()
	program, err := exec.LookPath("busybox")
	need(t, err)
	dir := layer(t, map[string]string{"bin/busybox": string(must(os.ReadFile(program))), "etc/passwd": "nobody:x:65534:65534:::\n"})
	for name := range strings.FieldsSeq("sh cat cut dd echo env find grep head id kill ln ls mkdir mkfifo printf readlink seq setsid sleep sort stat stty tail timeout touch tr true wc") {
		must(0, os.Symlink("busybox", dir+"/bin/"+name))
	}
	return dir
}

func layer(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := dir + "/" + name
		must(0, errors.Join(os.MkdirAll(path[:strings.LastIndex(path, "/")], 0o755), os.WriteFile(path, []byte(text), 0o755)))
	}
	return dir
}
