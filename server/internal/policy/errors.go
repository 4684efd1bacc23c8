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

type kinded struct{ kind, text error }

func (k kinded) Error() string { return k.text.Error() }
func (k kinded) Unwrap() error { return k.kind }

func deny(format string, args ...any) error { return kinded{ErrDenied, fmt.Errorf(format, args...)} }
func invalid(format string, args ...any) error {
	return kinded{ErrInvalid, fmt.Errorf(format, args...)}
}

// word turns ROLE_ADMIN into admin.
func word(value fmt.Stringer) string {
	_, name, _ := strings.Cut(value.String(), "_")
	return strings.ToLower(name)
}
