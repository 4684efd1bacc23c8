package worker

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Mount shows a job a file or directory of the host's, with the mounts beneath it.
type Mount struct {
	// Source is an absolute path. It may neither hold nor lie in anything that the worker hides.
	Source string
	// Within, unless it is empty, is Source or a directory above it. From there on the path is followed
	// with the job's permissions, and no link may lead out.
	Within string
	// Target is an absolute path. Without an image it must exist, or lie beneath /mnt.
	Target   string
	ReadOnly bool
}

const maxMounts = 64

func (m Mount) forSandbox() sandbox.Mount {
	return sandbox.Mount{
		Source:   filepath.Clean(m.Source),
		Within:   m.Within,
		Target:   filepath.Clean(m.Target),
		ReadOnly: m.ReadOnly,
	}
}

// validateMounts returns the first mistake in the spec's mounts.
func (s *Spec) validateMounts() error {
	if len(s.Mounts) > maxMounts {
		return fmt.Errorf("it has more mounts than the limit of %d", maxMounts)
	}
	targets := sandbox.SecretTargets(s.Secrets.Files)
	for _, m := range s.Mounts {
		if err := m.validate(); err != nil {
			return err
		}
		if s.Allow != nil && s.Image == nil {
			if err := m.checkAgainst(s.Allow); err != nil {
				return err
			}
		}
		target := filepath.Clean(m.Target)
		if err := sandbox.CheckTarget(target, targets); err != nil {
			return err
		}
		targets = append(targets, target)
	}
	return nil
}

func (m Mount) validate() error {
	absolute := filepath.IsAbs(m.Source) && filepath.IsAbs(m.Target)
	if !absolute || strings.ContainsRune(m.Source+m.Target, 0) {
		return fmt.Errorf("the mount of %.100q at %.100q needs two absolute paths", m.Source, m.Target)
	}
	if m.Within != "" && !sandbox.Holds(filepath.Clean(m.Within), filepath.Clean(m.Source)) {
		return fmt.Errorf("the mount's source %.100q is not within %.100q", m.Source, m.Within)
	}
	return nil
}

// checkAgainst refuses a mount that could put other files where an allowed program, or what it loads, is expected.
func (m Mount) checkAgainst(allow []string) error {
	target := filepath.Clean(m.Target)
	if target == filepath.Clean(m.Source) {
		return nil
	}
	if !sandbox.Holds(sandbox.MountDir, filepath.Dir(target)) {
		return fmt.Errorf("with an allow-list, a mount must be at its own path or beneath %s, and %.100q is neither", sandbox.MountDir, target)
	}
	for _, entry := range allow {
		if sandbox.Overlap(filepath.Clean(entry), target) {
			return fmt.Errorf("a mount at %.100q would change what the allow-list means", target)
		}
	}
	return nil
}

// checkSystemPaths refuses those of [Config.SystemPaths] that would cover a part of the sandbox.
func checkSystemPaths(paths []string) error {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("the system path %.100q is not absolute", path)
		}
		if err := sandbox.CheckTarget(filepath.Clean(path), []string{"/run", "/tmp", "/var/tmp"}); err != nil {
			return fmt.Errorf("a system path: %w", err)
		}
	}
	return nil
}
