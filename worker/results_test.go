package worker

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFilesAreSyncedWhateverTheEnding(t *testing.T) {
	hostOnly(t)
	inEachRuntime(t, func(t *testing.T, w rig) {
		a := must(w.Start(sh("mkdir dir; head -c 1000000 /dev/zero >dir/file; ln -s none link; exit 1")))
		status := must(a.Wait(t.Context()))
		expect(t, status, "stopped exited 1")
		if !status.FilesSynced {
			t.Errorf("%+v", status)
		}
		file := must(os.Open(a.Dir() + "/dir/file"))
		defer file.Close()
		var pages unix.Cachestat_t
		err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &pages, 0)
		if err == nil && pages.Dirty+pages.Writeback > 0 { // the call came with Linux 6.5
			t.Errorf("the file's pages: %+v", pages)
		}
	})
}

// failingDisk mounts a filesystem that takes more data than its device can store.
func failingDisk(t *testing.T) string {
	t.Helper()
	image, dir := mount(t, "tmpfs", "size=4m")+"/image", t.TempDir()
	must(0, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, 64<<20)))
	need(t, exec.Command("/sbin/mkfs.ext4", "-q", "-O", "^has_journal", image).Run())
	need(t, exec.Command("mount", "-o", "loop", image, dir).Run())
	t.Cleanup(func() { unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestFilesThatCannotBeSyncedAreNoSuccess(t *testing.T) {
	hostOnly(t)
	w := newWorker(t)
	for call, script := range map[string]string{"fsync": "", "syncfs": "touch $(seq 100); "} {
		spec := sh(script + "head -c 16M /dev/zero >big")
		spec.Dir = failingDisk(t) + "/job"
		must(0, os.Mkdir(spec.Dir, 0o700))
		status, _ := run(t, w, spec)
		expect(t, status, "failed lost")
		if status.FilesSynced || !strings.HasPrefix(status.Message, "exited with code 0, but its files could not be synced: "+call) {
			t.Errorf("%+v", status)
		}
	}
}
