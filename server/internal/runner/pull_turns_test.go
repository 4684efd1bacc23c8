package runner

import (
	"testing"
	"testing/synctest"
)

func TestAUsersPullsWaitOnlyForTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f pullTurns
		leaves := []func(){f.enter(t.Context(), "ann", "a"), f.enter(t.Context(), "ann", "b"), f.enter(t.Context(), "ann", "b")}
		f.enter(t.Context(), "bob", "c")
		entered := make(chan func(), 1)
		go func() { entered <- f.enter(t.Context(), "ann", "c") }()
		for _, leave := range leaves[1:] {
			if synctest.Wait(); len(entered) > 0 {
				t.Fatal("a third image went ahead")
			}
			leave()
		}
		<-entered
	})
}
