package e2e

import (
	"os"
	"testing"
)

// afterMounts returns a wrapper that runs jobd in a mount namespace of its own, after a script.
func afterMounts(script string) []string {
	return []string{"unshare", "-m", "sh", "-ec", script + `; exec "$@"`, "-"}
}

func TestANewMountPointHidesNothing(t *testing.T) {
	hostOnly(t)
	source := openDir(t)
	writeFile(t, source+"/file", "mounted\n")
	s := (&server{wrapper: afterMounts(`mount -t tmpfs -o mode=755 none /mnt; mkdir -p /mnt/data /mnt/deep; mount -t tmpfs none /mnt/data
		echo old >/mnt/data/file; echo beside >/mnt/deep/file; ln -s data /mnt/link`)}).start(t)
	s.jobc("run", "--mount", source+":/mnt/new/a", "--mount", source+":/mnt/new/b", "--mount", source+":/mnt/deep/new",
		"sh", "-ec", "cd /mnt; cat new/a/file new/b/file deep/new/file deep/file link/file; echo written >data/made").want(0, "(mounted\n){3}beside\nold\n", "")
	s.jobc("run", "sh", "-c", "cat /mnt/data/made; ls /mnt").want(0, "written\ndata\ndeep\nlink\n", "")
}

func TestADevicesFilesMayGoWhereTheHostHasNoDirectory(t *testing.T) {
	hostOnly(t)
	specs, file := t.TempDir(), writeFile(t, openDir(t)+"/nvidia_icd.json", "icd\n")
	writeFile(t, specs+"/gpu.json", `{"cdiVersion": "0.6.0", "kind": "nvidia.com/gpu",
		"devices": [{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0", "hostPath": "/dev/zero"}]}}],
		"containerEdits": {"mounts": [
			{"hostPath": "`+file+`", "containerPath": "/etc/jobd-vulkan/icd.d/nvidia_icd.json", "options": ["ro", "nosuid", "nodev", "bind"]},
			{"hostPath": "`+file+`", "containerPath": "/etc/jobd-vulkan/implicit_layer.d/nvidia_layers.json", "options": ["ro", "nosuid", "nodev", "bind"]}]}}`)
	s := serve(t, "--cdi-dir", specs)
	s.jobc("run", "--gpus", "1", "sh", "-c", "cat /etc/jobd-vulkan/*/*; id -un; cat /etc/shadow").want(1, "icd\nicd\nnobody\n", holding("Permission denied"))
	if _, err := os.Lstat("/etc/jobd-vulkan"); err == nil {
		t.Error("the host has the directory now")
	}
}

func TestTheResolverIsFoundThroughSeveralLinks(t *testing.T) {
	hostOnly(t)
	dir := t.TempDir()
	s := (&server{wrapper: afterMounts(`mount -t tmpfs -o mode=755 none /run; mkdir -p /run/systemd/resolve ` + dir + `/upper ` + dir + `/work
		echo 'nameserver 192.0.2.1' >/run/systemd/resolve/resolv.conf; ln -s resolv.conf /run/systemd/resolve/stub-resolv.conf
		ln -s ../run/systemd/resolve/stub-resolv.conf ` + dir + `/upper/resolv.conf
		mount -t overlay -o lowerdir=/etc,upperdir=` + dir + `/upper,workdir=` + dir + `/work none /etc`)}).start(t)
	s.jobc("run", "--network", "host", "cat", "/etc/resolv.conf").want(0, "nameserver 192.0.2.1\n", "")
}

// Without these capabilities root is kept out of a private directory, as by an NFS server that squashes it.
func TestASourceThatOnlyTheJobCanReach(t *testing.T) {
	hostOnly(t)
	home := openDir(t)
	writeFile(t, home+"/data/file", "mine\n")
	must(0, os.Chown(home, 65534, 65534))
	must(0, os.Chmod(home, 0o700))
	s := (&server{wrapper: []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search"}}).start(t)
	s.jobc("run", "--mount", home+"/data:/mnt/data", "--mount", home+"/data:"+home+"/data:ro", "cat", "/mnt/data/file", home+"/data/file").want(0, "mine\nmine\n", "")
}
