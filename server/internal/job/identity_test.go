package job

import "testing"

func TestPathsOfOutputFiles(t *testing.T) {
	member := Identity{Number: 12, Array: 10, Index: new(int64(0)), Attempt: 2, Node: "n1"}
	const all = "{array}_{index:3}-{number}.{attempt}@{node}"
	for _, c := range []struct {
		id         Identity
		path, want string
	}{
		{member, all, "10_000-12.2@n1"},
		{Identity{Array: 10}, all, "10_{index:3}-{number}.{attempt}@{node}"},
		{member, "{{number} {{{number}} {a b} }", "{number} {12} {a b} }"},
	} {
		if got := c.id.FillPath(c.path); got != c.want || CheckPath(c.path, true) != nil {
			t.Errorf("%q became %q, with %v", c.path, got, CheckPath(c.path, true))
		}
	}
	if CheckPath("{item}", true) == nil || CheckPath("{index}", false) == nil {
		t.Error("a placeholder that has no value was taken")
	}
}
