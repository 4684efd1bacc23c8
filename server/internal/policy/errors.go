package policy

import (
	"errors"
	"fmt"
	"strings"
)

// These errors tell the kinds of this package's apart, and add nothing to their text.
var (
	// ErrDenied is the kind for what a user may not do.
	ErrDenied = errors.New("denied")
	// ErrInvalid is the kind for an entry or a request that makes no sense.
	ErrInvalid = errors.New("invalid")
	// ErrReadOnly is the kind for a change to a user whom the store does not define.
	ErrReadOnly = errors.New("read-only")
)

type kindError struct{ kind, text error }

func (k kindError) Error() string { return k.text.Error() }
func (k kindError) Unwrap() error { return k.kind }

// Denied returns an [ErrDenied] with a text.
func Denied(format string, args ...any) error {
	return kindError{ErrDenied, fmt.Errorf(format, args...)}
}

// Invalid returns an [ErrInvalid] with a text.
func Invalid(format string, args ...any) error {
	return kindError{ErrInvalid, fmt.Errorf(format, args...)}
}

// enumWord turns ROLE_ADMIN into admin.
func enumWord(value fmt.Stringer) string {
	_, name, _ := strings.Cut(value.String(), "_")
	return strings.ToLower(name)
}
