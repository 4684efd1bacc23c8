package slurm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/task"
)

// script is what a batch job runs.
type script struct {
	text []byte
	args []string
	// name is the job's by default, and title is how lists show its command.
	name  string
	title string
}

// wrapScript returns the script that runs one line of the shell's.
func wrapScript(line string, operands []string) (script, error) {
	if len(operands) > 0 {
		return script{}, errors.New("script arguments are not permitted with --wrap")
	}
	return script{text: []byte("#!/bin/sh\n" + line + "\n"), name: "wrap", title: line}, nil
}

// readScript returns the script that is the first operand, or else stdin.
func readScript(operands []string) (script, error) {
	s := script{name: "sbatch", title: "(stdin)"}
	source := os.Stdin
	if len(operands) > 0 {
		path, err := findScript(operands[0])
		if err != nil {
			return s, err
		}
		source, err = os.Open(path)
		if err != nil {
			return s, fmt.Errorf("unable to open file %s: %w", operands[0], errors.Unwrap(err))
		}
		defer source.Close()
		s = script{args: operands[1:], name: filepath.Base(path), title: strings.Join(append([]string{path}, operands[1:]...), " ")}
	}
	var err error
	s.text, err = io.ReadAll(io.LimitReader(source, task.MaxScript+1))
	if err != nil {
		return s, err
	}
	return s, checkScript(s.text)
}

// findScript looks in the current directory, and then in PATH.
func findScript(name string) (string, error) {
	if _, err := os.Stat(name); err != nil {
		if found, err := exec.LookPath(name); err == nil {
			name = found
		}
	}
	return filepath.Abs(name)
}

func checkScript(text []byte) error {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("the batch script is empty")
	case len(text) > task.MaxScript:
		return fmt.Errorf("the batch script is larger than the limit of %d KiB", task.MaxScript>>10)
	case bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")):
		return errors.New("the batch script is saved as UTF-16; save it as UTF-8, with no byte-order mark")
	case bytes.HasPrefix(text, []byte("\uFEFF")):
		return errors.New("the batch script begins with a byte-order mark, which hides its #! line; save it without one")
	case bytes.Contains(text, []byte("\r\n")):
		return errors.New(`the batch script has DOS line breaks (CRLF, \r\n) in place of Unix ones (\n); dos2unix converts it`)
	case bytes.Contains(text, []byte("\r")) && !bytes.Contains(text, []byte("\n")):
		return errors.New(`the batch script has the line breaks of classic Mac OS (\r) in place of Unix ones (\n)`)
	case !bytes.HasPrefix(text, []byte("#!")):
		return errors.New("this does not look like a batch script: its first line must begin with #! and an interpreter, such as #!/bin/sh")
	}
	return nil
}
