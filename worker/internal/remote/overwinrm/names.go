package overwinrm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobd/jobd/worker/internal/remote"
)

var (
	forbidden = regexp.MustCompile(`[\x00-\x1f<>:"/\\|?*]`)
	device    = regexp.MustCompile(`(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)`)
)

// checkName refuses a file's name that Windows would take for something else.
func checkName(name string) error {
	switch {
	case name == "" || !utf8.ValidString(name):
		return errors.New("a name on Windows must be Unicode text; rename it")
	case forbidden.MatchString(name):
		return fmt.Errorf("a name on Windows cannot have %q in it; rename it", forbidden.FindString(name))
	case strings.TrimRight(name, ". ") != name:
		return errors.New("a name on Windows cannot end with a dot or a space; rename it")
	case device.MatchString(name):
		return errors.New("that is a device's name on Windows; rename it")
	}
	return nil
}

func checkEntry(e remote.Entry) error {
	if e.Mode.Type() == fs.ModeSymlink {
		return errors.New("a symbolic link cannot be sent to Windows; put a copy in its place")
	}
	return checkName(path.Base(e.Path))
}

// checkFiles refuses, before anything is sent, files that Windows could not hold.
func checkFiles(job remote.Job) error {
	seen := map[string]string{}
	return job.Walk(func(e remote.Entry, _ io.ReadSeeker) error {
		folded := strings.ToUpper(e.Path)
		err := checkEntry(e)
		if err != nil {
			return fmt.Errorf("%.200q: %w", e.Path, err)
		}
		if other, clash := seen[folded]; clash {
			return fmt.Errorf("%.200q and %.200q are one name on Windows, which ignores case; rename one", other, e.Path)
		}
		seen[folded] = e.Path
		return nil
	})
}

// checkEnv refuses variables that differ only in case. That also keeps a job from replacing JOB_DIR by another spelling.
func checkEnv(env map[string]string) error {
	seen := map[string]string{"JOB_DIR": "JOB_DIR", "JOB_INPUTS": "JOB_INPUTS"}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		folded := strings.ToUpper(name)
		if other, clash := seen[folded]; clash {
			return fmt.Errorf("%.200q and %.200q are one variable on Windows, which ignores case; rename one", other, name)
		}
		seen[folded] = name
	}
	return nil
}
