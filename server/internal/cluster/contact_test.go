package cluster

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestANodeIsSteadyOnlyAfterAWholeLeaseOfRenewals(t *testing.T) {
	const lease = 10 * time.Second
	for name, upset := range map[string]func(c *contact, next *renewal){
		"a failure":             func(c *contact, _ *renewal) { c.lose() },
		"a restart":             func(_ *contact, next *renewal) { next.serverStart = next.now },
		"a leap of the clock":   func(_ *contact, next *renewal) { next.now = next.now.Add(time.Minute) },
		"a silence of a moment": func(*contact, *renewal) { time.Sleep(4 * time.Second) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newContact(lease)
			answer := renewal{now: time.Now()}
			renewFor := func(seconds int) Standing {
				for range seconds {
					time.Sleep(time.Second) // of the bubble's clock
					answer.now = answer.now.Add(time.Second)
					c.extend(time.Now(), answer)
				}
				return c.standing()
			}
			early, late := renewFor(10), renewFor(1)
			upset(c, &answer)
			if after := renewFor(1); early.Steady || !late.Steady || after.Steady || !after.InTouch {
				t.Errorf("%s: got %+v, then %+v, and then %+v", name, early, late, after)
			}
		})
	}
}

func TestALeaseEndsAMarginBeforeTheDatabaseSays(t *testing.T) {
	c := newContact(time.Minute)
	before := c.lease()
	began := time.Now()
	c.extend(began, renewal{})
	<-before.Renewed
	if now := c.lease(); before.Valid() || !now.Valid() || now.Deadline.Sub(began) != 54*time.Second {
		t.Errorf("got %+v, and then %+v", before, now)
	}
}
