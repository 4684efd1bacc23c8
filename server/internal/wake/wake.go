// Package wake lets any goroutine tell one other goroutine that it has work, without ever blocking.
package wake

// Signal remembers at most one wake-up. Its goroutine receives from it, and then looks for all the work that there is.
type Signal chan struct{}

// New returns a signal with no wake-up pending.
func New() Signal { return make(Signal, 1) }

// Notify wakes the receiver, now or at its next receive.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
