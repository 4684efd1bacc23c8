package worker

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// loadsCode matches the variables by which the dynamic loader, the C library, common libraries and
// interpreters can be made to run other code than the program's own.
var loadsCode = regexp.MustCompile(`^(` +
	`PATH|HOME|XDG_.*|LD_.*|GLIBC_.*|GCONV_PATH|GETCONF_DIR|LOCPATH|NLSPATH|HOSTALIASES|LOCALDOMAIN|RES_OPTIONS|MALLOC_.*|` +
	`OPENSSL_.*|KRB5.*|SASL_PATH|TERMINFO.*|GIO_.*|GTK_.*|QT_.*PATH|` +
	`SHELL|ENV|IFS|CDPATH|PS4|SHELLOPTS|GLOBIGNORE|BASH.*|ZDOTDIR|FPATH|` +
	`PYTHON.*|PERL.*|RUBY.*|GEM_.*|BUNDLE_.*|NODE_(OPTIONS|PATH)|_?JAVA_.*|JDK_.*|CLASSPATH|DOTNET_.*|COR(ECLR)?_.*|LUA_.*|TCL.*|PHP.*|R_.*|AWK.*PATH|` +
	`GIT_.*|.*PAGER|EDITOR|VISUAL|LESS.*|.*_ASKPASS|TAR_OPTIONS|.*_RSH` +
	`)$`)

// checkAllowList refuses an allow-list with a relative path, and the variables that would let a job get around an
// allow-list.
func (s *Spec) checkAllowList() error {
	if s.Allow == nil || s.Image != nil {
		return nil
	}
	for _, entry := range s.Allow {
		if !filepath.IsAbs(entry) {
			return fmt.Errorf("%w: %q in its allow-list is not an absolute path", ErrInvalid, entry)
		}
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.Env)), maps.Keys(s.Secrets.Env))
	for _, name := range names {
		if loadsCode.MatchString(name) {
			return fmt.Errorf("setting %.100s is %w with an allow-list, since it can make a program run other code", name, ErrNotAllowed)
		}
	}
	return nil
}

// CheckAllowEntry says why an entry of [Spec.Allow] would, as the host's files stand, allow nothing.
func CheckAllowEntry(path string) error {
	_, err := sandbox.ResolveTrusted(path)
	return err
}
