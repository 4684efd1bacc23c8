package overssh

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/worker/internal/remote"
)

// SFTP keeps times only to the second, and does not tell which files are hard links. The machine's own touch and
// stat supply both. A machine whose programs cannot is left with what SFTP gives.

// needsTouch reports whether SFTP leaves an entry without its exact time. A directory's changes as it is filled.
func needsTouch(e remote.Entry) bool {
	if e.Mode.IsDir() {
		return strings.Contains(e.Path, "/") // the top ones are new, and so a job without files needs no command
	}
	return e.Mode.Type() != fs.ModeSymlink && e.ModTime.Nanosecond() != 0
}

// touchCommand uses the form of -d that POSIX defines.
func touchCommand(e remote.Entry) string {
	return fmt.Sprintf("touch -c -m -d %s %s", e.ModTime.UTC().Format(time.RFC3339Nano), shellescape.Quote(e.Path))
}

func (s *session) setTimes(ctx context.Context, commands []string) error {
	const commandsPerScript = 2000
	for batch := range slices.Chunk(commands, commandsPerScript) {
		script := fmt.Sprintf("cd %s || exit\n{\n%s\n} 2>/dev/null\nexit 0", shellescape.Quote(s.dir), strings.Join(batch, "\n"))
		err := s.do(ctx, func(c *conn) error {
			_, err := c.run(script)
			return err
		})
		if err != nil {
			return fmt.Errorf("cannot set the files' times: %w", err)
		}
	}
	return nil
}

// detailsScript prints DEVICE:INODE LINKS TIME/./PATH// for each file and directory. No path has two slashes in a row.
// The first form is for the stat of GNU and BusyBox, and the second for that of macOS and the BSDs.
const detailsScript = `cd %s || exit 0
if stat -c %%i . >/dev/null 2>&1; then set -- -c '%%d:%%i %%h %%y/%%n//'; else set -- -f '%%d:%%i %%l %%Fm/%%N//'; fi
find . \( -type f -o -type d \) -exec stat "$@" {} + 2>/dev/null
exit 0`

// maxDetails bounds the bytes that are read of that.
const maxDetails = 256 << 20

var detailsHead = regexp.MustCompile(`^(\d+:\d+) (\d+) [^.]*(\.\d{1,9})?[^.]*$`)

// details is what stat says of the files in a job's directory.
type details struct {
	fractions map[string]time.Duration // of a second, by path
	inodes    map[string]string        // of those with several links, by path
	fetchedAs map[string]string        // the first path that was asked about, by inode
}

func (c *conn) listDetails(dir string) (details, error) {
	output, session, err := c.shell(fmt.Sprintf(detailsScript, shellescape.Quote(dir)))
	if err != nil {
		return details{}, err
	}
	defer session.Close()
	text, err := io.ReadAll(io.LimitReader(output, maxDetails))
	return parseDetails(string(text)), err
}

// parseDetails reads what SFTP does not tell of files: the fractions of their times, and which have several names.
func parseDetails(text string) details {
	d := details{fractions: map[string]time.Duration{}, inodes: map[string]string{}, fetchedAs: map[string]string{}}
	records := strings.Split(text, "//\n")
	for _, record := range records[:len(records)-1] { // the last is empty, or cut short
		head, name, _ := strings.Cut(record, "/./")
		fields := detailsHead.FindStringSubmatch(head)
		if fields == nil {
			continue
		}
		d.fractions[name], _ = time.ParseDuration("0" + fields[3] + "s")
		if fields[2] != "1" {
			d.inodes[name] = fields[1]
		}
	}
	return d
}

// complete adds to an entry from SFTP its fraction of a second, and the earlier entry that it is a hard link to.
func (d details) complete(e *remote.Entry) {
	e.ModTime = e.ModTime.Add(d.fractions[e.Path])
	inode := d.inodes[e.Path]
	if inode == "" || !e.Mode.IsRegular() {
		return
	}
	e.SameAs = d.fetchedAs[inode]
	if e.SameAs == "" {
		d.fetchedAs[inode] = e.Path
	}
}
