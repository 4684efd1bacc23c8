package worker

import (
	"errors"
	"os"
	"path/filepath"
)

// tmpDirs returns where an attempt whose own directory is home keeps its private /tmp and /var/tmp, by those paths.
func tmpDirs(home string) map[string]string {
	return map[string]string{"/tmp": filepath.Join(home, "tmp"), "/var/tmp": filepath.Join(home, "var-tmp")}
}

// makeTmp gives the attempt those directories: empty ones, or copies of its checkpoint's.
func (l *launcher) makeTmp() (err error) {
	for target, dir := range tmpDirs(l.home) {
		if l.checkpoint != nil {
			err = errors.Join(err, copyTree(tmpDirs(l.checkpoint.home)[target], dir, "--reflink=auto"))
		} else {
			err = errors.Join(err, os.Mkdir(dir, 0o700), os.Chmod(dir, os.ModeSticky|0o777))
		}
	}
	return err
}

// removeTmp deletes them once the attempt has ended, unless they belong to its checkpoint.
func removeTmp(a *Attempt) (err error) {
	if !a.manifest.TmpOnDisk || a.view.Get().status().Reason == Checkpointed {
		return nil
	}
	for _, dir := range tmpDirs(a.home) {
		err = errors.Join(err, RemoveDir(dir))
	}
	return err
}
