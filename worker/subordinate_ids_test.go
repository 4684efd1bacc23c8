package worker

import (
	"os"
	"strings"
	"testing"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

func TestEachAccountKeepsABlockOfItsOwn(t *testing.T) {
	const first = 2_100_000_000
	pool := IDRange{First: first, Last: first + 3*sandbox.BlockSize - 1}
	if uids, _ := ownIDRanges(); !uids.contain(idRange{pool.First, pool.Last + 1}) {
		t.Skip("this user namespace lacks the ids")
	}
	path := t.TempDir() + "/blocks"
	blockOf := func(uid int) (int, error) {
		var ids subordinateIDs
		must(0, ids.open(path, pool))
		return ids.blockOf(&sandbox.Account{UID: uid, GID: uid})
	}
	owners := map[int]int{}
	for _, uid := range []int{1000, 1001, 1002} {
		owners[must(blockOf(uid))] = uid
	}
	for i := range 3 {
		block := first + i*sandbox.BlockSize
		if uid, given := owners[block]; !given || must(blockOf(uid)) != block {
			t.Errorf("the block at %d has moved, or is nobody's: %v", block, owners)
		}
	}
	for uid, want := range map[int]string{1003: "no 65536 left", first + 5: "an id that containers use too"} {
		if _, err := blockOf(uid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d: %v", uid, err)
		}
	}

	must(0, os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	if err := new(subordinateIDs).open(path, pool); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}
