//go:build outside

package worker

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// debianTree returns the tree that e2e/prerequisites has made with debootstrap.
func debianTree(t *testing.T) string {
	t.Helper()
	tree := filepath.Join(must(os.UserCacheDir()), "jobd-test/debian")
	_, err := os.Stat(tree)
	need(t, err)
	return tree
}

// buildPackage returns a directory with greeter.deb, which does what packages need root for.
func buildPackage(t *testing.T) string {
	t.Helper()
	source := layer(t, map[string]string{
		"DEBIAN/control": "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: jobd\nDescription: a test\n",
		"DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system --create-home --home-dir /var/lib/greeter greeter\n" +
			"chown greeter:adm /var/lib/greeter\nchmod 2750 /var/lib/greeter\n",
		"usr/bin/greet": "#!/bin/sh\necho hello from $(whoami)\n",
	})
	dir := t.TempDir()
	must(0, errors.Join(os.Chmod(source+"/usr/bin/greet", os.ModeSetuid|0o755), os.Chmod(dir, 0o755)))
	if output, err := exec.Command("dpkg-deb", "--build", source, dir+"/greeter.deb").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return dir
}

func TestDebianInstallsAPackage(t *testing.T) {
	inRuntimesThat(t, hasImages, func(t *testing.T, w rig) {
		tree := debianTree(t)
		w.image = &Image{Layers: []string{tree}}
		spec := owned(`set -e; whoami
			apt-get install -y $JOB_INPUTS/packages/greeter.deb >log 2>&1 || { cat log; exit 1; }
			dpkg-query -Wf '${Status}\n' greeter
			stat -c '%U:%G %a' /usr/bin/greet /var/lib/greeter /etc/shadow /usr/bin/passwd
			su greeter -c greet >greeting; cat greeting; chown greeter greeting
			dpkg --purge greeter >>log`)
		spec.Inputs = map[string]string{"packages": buildPackage(t)}
		a := must(w.Start(spec))
		const want = "root\ninstall ok installed\nroot:root 4755\ngreeter:adm 2750\nroot:shadow 640\nroot:root 4755\nhello from greeter\n"
		if output := readAll(t, a, OutputOptions{}); output != want {
			t.Errorf("got %q", output)
		}
		expect(t, must(a.Wait(t.Context())), "stopped exited 0")
		expectOwned(t, a.Dir())
		if _, err := os.Stat(tree + "/var/lib/greeter"); err == nil {
			t.Error("the image has changed")
		}
	})
}

func TestDebiansRootIsConfined(t *testing.T) {
	inRuntimesThat(t, hasImages, func(t *testing.T, w rig) {
		tree := debianTree(t)
		accounts := layer(t, map[string]string{
			"etc/passwd": string(must(os.ReadFile(tree+"/etc/passwd"))) + "app:*:1000:1001::/:/bin/sh\n",
			"etc/group":  string(must(os.ReadFile(tree+"/etc/group"))) + "app:*:1001:\n",
		})
		w.image = &Image{Layers: []string{tree, accounts}}
		checkRootIsConfined(t, w)
	})
}

// The test binary needs a C library, and so a real image.
func TestDebiansRootIsBehindTheFilter(t *testing.T) {
	inRuntimesThat(t, func(can Capabilities) bool { return hasImages(can) && can.Seccomp }, func(t *testing.T, w rig) {
		self := layer(t, map[string]string{"self": string(must(os.ReadFile("/proc/self/exe")))})
		w.image = &Image{Layers: []string{debianTree(t), self}}
		expectOutput(t, w, owned("whoami; MAKE_ATTEMPTS=1 /self"), "root\ndone")
	})
}
