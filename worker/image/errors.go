package image

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
)

// The kinds of failure. The text of an error that wraps one is fit for the job's owner.
var (
	ErrNotFound    = errors.New("image not found")
	ErrInvalid     = errors.New("invalid image")
	ErrDenied      = errors.New("access denied")
	ErrTooLarge    = errors.New("image too large")
	ErrUnavailable = errors.New("image unavailable")
)

// ErrUnreachable marks an [ErrUnavailable] that may pass by itself: the registry or the network is down, or overloaded.
var ErrUnreachable = fmt.Errorf("%w", ErrUnavailable)

var (
	errClosed   = fmt.Errorf("%w: the image cache is closed", ErrUnavailable)
	errStopped  = fmt.Errorf("%w: the pull was stopped", ErrUnavailable)
	errDiskFull = fmt.Errorf("%w: the image cache's disk has no room for it", ErrTooLarge)
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// hasKind reports whether an error wraps one of this package's kinds of failure.
func hasKind(err error) bool {
	kinds := []error{ErrNotFound, ErrInvalid, ErrDenied, ErrTooLarge, ErrUnavailable}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// diskError gives a kind to a failure of the cache's own disk, and leaves out the host's paths.
func diskError(err error) error {
	var errno syscall.Errno
	switch {
	case err == nil || hasKind(err):
		return err
	case !errors.As(err, &errno):
		return fmt.Errorf("%w: the image cache cannot be written", ErrUnavailable)
	case errno == syscall.ENOSPC || errno == syscall.EDQUOT:
		return errDiskFull
	case errno == syscall.EPERM || errno == syscall.ENOTSUP:
		return fmt.Errorf("%w: unpacking needs root, and a cache on a filesystem such as ext4 or XFS: %w", ErrUnavailable, errno)
	}
	return fmt.Errorf("%w: the image cache cannot be written: %w", ErrUnavailable, errno)
}
