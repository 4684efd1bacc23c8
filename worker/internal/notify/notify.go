// Package notify lets goroutines wait for a value to change.
package notify

import "sync"

// Value holds a T and wakes its watchers at each update. The zero Value is ready to use.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{} // nil while nobody watches
}

// Get returns the value.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Watch returns the value and a channel that the next update closes.
func (v *Value[T]) Watch() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.changed
}

// Set replaces the value.
func (v *Value[T]) Set(value T) {
	v.Update(func(current *T) { *current = value })
}

// Update changes the value in place.
func (v *Value[T]) Update(change func(*T)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.value)
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}
