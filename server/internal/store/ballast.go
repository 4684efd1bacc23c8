package store

import (
	"os"
	"sync"
)

const (
	ballastSize = 1 << 20
	ballastStep = 128 << 10
)

// ballast is disk space that is set aside, so that on a full disk results can still be stored and
// jobs removed.
type ballast struct {
	file *os.File

	mu   sync.Mutex // guards size
	size int64      // how much is known to be allocated
}

// fill takes back as much of what was given up as there is room for.
func (b *ballast) fill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size == ballastSize {
		return
	}
	if _, err := b.file.WriteAt(make([]byte, ballastSize-b.size), b.size); err == nil {
		b.size = ballastSize
		return
	}
	if info, err := b.file.Stat(); err == nil {
		b.size = min(info.Size(), ballastSize-1)
	}
}

// release gives up between least and most bytes. If the ballast has fewer than least, it keeps them and returns false.
func (b *ballast) release(least, most int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size < least {
		return false
	}
	b.size = max(0, b.size-most)
	return b.file.Truncate(b.size) == nil
}

func (b *ballast) whole() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size == ballastSize
}
