package cgroup

import "time"

// freezeTimeout bounds the wait for a process that is deep in the kernel. Such a process freezes on its way out.
const freezeTimeout = time.Second

// Freeze stops the group's processes, in a way that they cannot notice. They can still be killed.
func (g *Group) Freeze() error {
	if err := g.unified().WriteFile("cgroup.freeze", []byte("1"), 0); err != nil {
		return err
	}
	deadline := time.Now().Add(freezeTimeout)
	for field(read(g.unified(), "cgroup.events"), "frozen") == 0 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Thaw undoes Freeze.
func (g *Group) Thaw() {
	_ = g.unified().WriteFile("cgroup.freeze", []byte("0"), 0) // it fails only once the group has been removed
}
