// Package transcript runs real jobs through a rootless jobd, in tests that read like a terminal session. It needs
// nothing but Go, and is only for jobd's own tests.
//
// The transcripts are in scripts/, in the language of [testscript] with the [commands] of this package. They run
// twice, from the tests of jobd and of jobc. Each time, the test's own binary plays one of the two programs, and the
// other is built. So coverage and the race detector see both, and a change to either outdates Go's cached result.
package transcript

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jobd/jobd/e2e/testenv"
)

//go:embed scripts
var scripts embed.FS

// programs are the packages of the commands that a transcript needs.
var programs = []string{"server/cmd/jobd", "client/cmd/jobc", "worker/cmd/jobd-shim"}

// Main is the TestMain of a program, such as "jobc". When the test's binary is started under that name, it runs main.
func Main(m *testing.M, program string, main func()) {
	if filepath.Base(os.Args[0]) == program {
		main()
		os.Exit(0)
	}
	m.Run()
}

// Run runs each transcript, with the test's own binary as the program that was given to [Main].
func Run(t *testing.T, program string) {
	dir := publicTempDir(t)
	bin := filepath.Join(dir, "bin")
	install(t, bin, program)
	check(t, os.CopyFS(dir, scripts))
	coverDir := collectCoverage(t, filepath.Join(dir, "cover"))
	dropRoot(t)

	testscript.Run(t, testscript.Params{
		Dir:  filepath.Join(dir, "scripts"),
		Cmds: commands,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+string(filepath.ListSeparator)+env.Getenv("PATH"))
			env.Values[testKey{}] = env.T()
			env.Setenv("GOCOVERDIR", coverDir)
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("JOBD_CONFIG", filepath.Join(env.WorkDir, "jobd.toml"))
			env.Setenv("STATE", filepath.Join(env.WorkDir, ".local", "state", "jobd"))
			return ensureFile(env.Getenv("JOBD_CONFIG"))
		},
	})
}

// testKey is that of a transcript's [testscript.T], among its values.
type testKey struct{}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ensureFile makes an empty file, unless the transcript has brought its own.
func ensureFile(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// publicTempDir makes a directory that any account can read.
func publicTempDir(t *testing.T) string {
	umask := syscall.Umask(0o022)
	t.Cleanup(func() { syscall.Umask(umask) })
	dir, err := os.MkdirTemp("", "jobd-transcripts")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// install puts the programs in bin: a copy of the test's binary for one of them, and a build of each other.
func install(t *testing.T, bin, self string) {
	others := slices.DeleteFunc(slices.Clone(programs), func(path string) bool { return filepath.Base(path) == self })
	check(t, testenv.Build(bin, others...))
	binary, err := os.ReadFile("/proc/self/exe")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(bin, self), binary, 0o755))
}

// collectCoverage makes a directory for the counters of the processes that a transcript starts, and hands them to go
// test at the end. They cannot go straight to go test's directory, which only the account that runs it can write to.
func collectCoverage(t *testing.T, dir string) string {
	check(t, os.Mkdir(dir, 0o700))
	check(t, os.Chmod(dir, 0o777|fs.ModeSticky))
	target := os.Getenv("GOCOVERDIR")
	if target == "" {
		return dir
	}
	t.Cleanup(func() { check(t, os.CopyFS(target, os.DirFS(dir))) })
	return dir
}

// dropRoot makes a test that root runs go on as nobody until it ends, so that its jobd is rootless for everyone. Only
// the saved uid stays root's, and a program that the test starts does not inherit that.
func dropRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	const nobody = 65534
	gid := os.Getgid()
	groups, err := os.Getgroups()
	check(t, err)
	check(t, syscall.Setgroups(nil))
	check(t, syscall.Setgid(nobody))
	check(t, syscall.Setresuid(nobody, nobody, 0))
	t.Cleanup(func() {
		check(t, syscall.Setresuid(0, 0, 0))
		check(t, syscall.Setgid(gid))
		check(t, syscall.Setgroups(groups))
	})
}
