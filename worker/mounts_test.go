package worker

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestImages(t *testing.T) {
	hostOnly(t)
	inRuntimesThat(t, hasImages, func(t *testing.T, w rig) {
		top := layer(t, map[string]string{"app/greet": "#!/bin/sh\necho \"$PWD $A $B [$*]\"; echo changed >>open; cat open", "app/open": "as built\n", "etc/passwd": "top:x:0:0::/:\n"})
		must(0, os.Chmod(top+"/app/open", 0o666))
		image := &Image{
			Layers: append(slices.Clone(w.image.Layers), top), Digest: "sha256:0",
			Entrypoint: []string{"/app/greet", "first"}, Command: []string{"default"}, Env: []string{"A=image", "B=image"}, WorkDir: "/app",
		}
		for program, want := range map[string]string{"": "default", "own": "own"} {
			status, output := run(t, w, Spec{Image: image, Program: program, Env: map[string]string{"B": "job"}})
			if output != "/app image job [first "+want+"]\nas built\nchanged\n" || status.ImageDigest != image.Digest {
				t.Errorf("got %q, %+v", output, status)
			}
		}
		image = &Image{Layers: image.Layers}
		if _, output := run(t, w, with(sh("cat /etc/passwd; ls /usr/bin/env "+string(w.dir)+" 2>/dev/null"), func(s *Spec) { s.Image = image })); output != "top:x:0:0::/:\n" {
			t.Errorf("got %q", output)
		}
		for spec, want := range map[*Spec]StartFailure{{Program: "curl"}: ProgramNotFound, {Program: "/etc"}: ProgramNotExecutable, {Program: "true", WorkDir: "/none"}: 0} {
			if status, _ := run(t, w, *spec); status.Reason != StartFailed || status.StartFailure != want || !status.StartedAt.IsZero() {
				t.Errorf("%s: %+v", spec.Program, status)
			}
		}
	})
}

// What runs as root in a container, and the files that it trusts, are never the image's.
func TestAnImageCannotMisleadItsRuntime(t *testing.T) {
	hostOnly(t)
	inRuntimesThat(t, hasImages, func(t *testing.T, w rig) {
		outside, top := t.TempDir(), layer(t, map[string]string{".jobd/init": "#!/bin/sh\necho forged", ".jobd/exit": "{}"})
		for link, target := range map[string]string{"proc": "/tmp", "run": outside, "etc": outside, "dev": "/.jobd", "data": "/.jobd"} {
			must(0, os.Symlink(target, top+"/"+link))
		}
		spec := with(sh("echo real; exit 3"), func(s *Spec) { s.Image = &Image{Layers: append(slices.Clone(w.image.Layers), top)} })
		status, output := run(t, w, spec)
		if expect(t, status, "stopped exited 3"); output != "real\n" || len(must(os.ReadDir(outside))) > 0 {
			t.Errorf("got %q", output)
		}
		spec.Mounts = []Mount{{Source: visibleDir(t), Target: "/data"}}
		if status, _ = run(t, w, spec); status.Reason != StartFailed || !strings.Contains(status.Message, "overlaps") {
			t.Errorf("%+v", status)
		}
	})
}

func TestMounts(t *testing.T) {
	inLocalRuntimes(t, func(t *testing.T, w rig) {
		dir := t.TempDir()
		must(0, errors.Join(os.Chmod(dir, 0o777), os.WriteFile(dir+"/in", []byte("in\n"), 0o666), os.Symlink("/etc", dir+"/link"), os.MkdirAll(dir+"/closed/open", 0o755), os.Chmod(dir+"/closed", 0o700)))
		spec := sh("cat /mnt/ro/in /mnt/file >/mnt/rw/out; echo a >/mnt/ro/no")
		spec.Mounts = []Mount{{Source: dir, Target: "/mnt/rw"}, {Source: dir, Target: "/mnt/ro", ReadOnly: true}, {Source: dir + "/in", Within: dir, Target: "/mnt/file"}}
		if status, output := run(t, w, spec); !strings.Contains(output, "Read-only") || string(must(os.ReadFile(dir+"/out"))) != "in\nin\n" {
			t.Errorf("got %q, %+v", output, status)
		}
		for want, mount := range map[string]Mount{
			"no such file":      {Source: dir + "/none"},
			"leads out":         {Source: dir + "/link", Within: dir},
			"permission denied": {Source: dir + "/closed/open", Within: dir},
			"jobd's own files":  {Source: string(w.dir) + "/attempts"},
		} {
			mount.Target = "/mnt/a"
			if status, _ := run(t, w, Spec{Program: "true", Mounts: []Mount{mount}}); status.Reason != StartFailed || !strings.Contains(status.Message, want) {
				t.Errorf("want %q: %+v", want, status)
			}
		}
		for _, target := range []string{"/", "/proc/sys", "/run", "/.jobd", "relative"} {
			if _, err := w.Start(Spec{Program: "true", Mounts: []Mount{{Source: dir, Target: target}}}); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s: %v", target, err)
			}
		}
	})
}

func TestAMountKeepsTheHostsRestrictions(t *testing.T) {
	hostOnly(t)
	inLocalRuntimes(t, func(t *testing.T, w rig) {
		dir := mount(t, "tmpfs", "mode=777")
		must(0, errors.Join(os.WriteFile(dir+"/program", []byte("#!/bin/sh\n"), 0o755), unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOEXEC, "")))
		spec := sh("exec 2>&1; touch /mnt/a/new; /mnt/a/program")
		spec.Mounts = []Mount{{Source: dir, Target: "/mnt/a"}}
		if _, output := run(t, w, spec); !strings.Contains(output, "Read-only") || !strings.Contains(output, "Permission denied") {
			t.Errorf("got %q", output)
		}
	})
}

func TestDevices(t *testing.T) {
	inEachRuntime(t, func(t *testing.T, w rig) {
		spec := sh("head -c 3 /dev/test/zeros | wc -c; echo $DEVICE; id -G; cat /mnt/driver; echo a >/dev/test/zeros")
		spec.Devices = Devices{
			Nodes: []DeviceNode{{Path: "/dev/test/zeros", Major: 1, Minor: 5, Permissions: 0o400}}, Env: []string{"DEVICE=0"}, Groups: []uint32{44},
			Mounts: []Mount{{Source: layer(t, map[string]string{"driver": "driver\n"}) + "/driver", Target: "/mnt/driver", ReadOnly: true}},
		}
		spec.MergeStderr = true
		groups := "65534 44"
		if w.can.Images { // where the host's groups come after the image's
			groups = "65534 65536"
		}
		if !w.can.Devices {
			_, err := w.Start(spec)
			if lack, ok := errors.AsType[*CapabilityError](err); !ok || lack.Capability != "devices" || !errors.Is(err, ErrUnsupported) {
				t.Errorf("got %v", err)
			}
		} else if status, output := run(t, w, spec); !strings.HasPrefix(output, "3\n0\n"+groups+"\ndriver\n") || !strings.Contains(output, "Permission denied") {
			t.Errorf("got %q, %+v", output, status)
		}
	})
}

func TestSeccompAndTracingAreAsTheCapabilitiesSay(t *testing.T) {
	inLocalRuntimes(t, func(t *testing.T, w rig) {
		a := must(w.Start(sh("/bin/grep -c 'Seccomp:.2' /proc/self/status; exit 5")))
		var want []string
		if w.can.Tracing {
			want = []string{"exec sh", "exec grep", "exit grep 0", "exit sh 5"}
		}
		if got := story(events(t, a, TraceOptions{})); !slices.Equal(got, want) {
			t.Errorf("the trace: %q", got)
		}
		if output := readAll(t, a, OutputOptions{}); (output == "1\n") != w.can.Seccomp {
			t.Errorf("got %q", output)
		}
	})
}
