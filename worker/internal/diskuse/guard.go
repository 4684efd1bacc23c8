package diskuse

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// halfLife is how fast what a user has added stops counting, while the disk has room.
	halfLife = time.Hour
	// strictDivisor is the part of the free space that a filler may still add, and anyone below the critical line.
	strictDivisor = 8
)

// Guard judges which users are filling the disk. It does no I/O, and is for one goroutine at a time.
//
// While the disk is low, a user is a filler once their jobs have lately added more than is left. Only the one who has
// added the most is taken, and the others then start again from nothing. So each may still take half of what is left,
// and the disk never runs out.
type Guard struct {
	added map[string]Amount
	// fillers has, for each, how much must be free before their jobs may start again.
	fillers map[string]Amount
	fadedAt time.Time
}

// NewGuard returns one that knows of no user.
func NewGuard() *Guard { return &Guard{added: map[string]Amount{}, fillers: map[string]Amount{}} }

// Add counts a change in what a user's jobs have on the disk.
func (g *Guard) Add(user string, change Amount) {
	g.added[user] = g.added[user].Plus(change).AtLeast(Amount{})
}

// Fillers returns the users whose jobs may not start, by name.
func (g *Guard) Fillers() []string { return slices.Sorted(maps.Keys(g.fillers)) }

// Relax lets go the fillers for whom room has been made. While the disk is not low, it also fades what users have added.
func (g *Guard) Relax(space Space, now time.Time) {
	maps.DeleteFunc(g.fillers, func(_ string, needed Amount) bool { return !space.isBelow(needed) })
	age := now.Sub(g.fadedAt)
	if age < time.Minute {
		return
	}
	first := g.fadedAt.IsZero()
	g.fadedAt = now
	if first || space.isBelow(space.lowLine()) {
		return
	}
	weight := math.Exp2(-age.Hours() / halfLife.Hours())
	for user, added := range g.added {
		g.added[user] = Amount{int64(float64(added.Bytes) * weight), int64(float64(added.Inodes) * weight)}
	}
	maps.DeleteFunc(g.added, func(_ string, added Amount) bool { return added == Amount{} })
}

// allowance returns how much a user may have added, of each thing that is low. Of the others they may add any amount.
// It stops falling once the disk is full, so that a small job is not blamed for a disk that something else has filled.
func (g *Guard) allowance(user string, space Space) Amount {
	_, isFiller := g.fillers[user]
	of := func(free, low, critical, full int64) int64 {
		switch {
		case free >= low:
			return math.MaxInt64
		case isFiller || free < critical:
			return max(free, full) / strictDivisor
		}
		return free
	}
	low := space.lowLine()
	critical := space.criticalLine()
	full := space.fullLine()
	return Amount{
		of(space.Free.Bytes, low.Bytes, critical.Bytes, full.Bytes),
		of(space.Free.Inodes, low.Inodes, critical.Inodes, full.Inodes),
	}
}

// Room returns how much the free space can fall before a user could be a filler. Until then no job needs measuring.
// A part is 0 or less if what has been counted already makes one.
func (g *Guard) Room(space Space) Amount {
	low := space.lowLine()
	room := g.roomOf("", space) // for a user who has added nothing
	for _, user := range slices.AppendSeq(g.Fillers(), maps.Keys(g.added)) {
		own := g.roomOf(user, space)
		room = Amount{min(room.Bytes, own.Bytes), min(room.Inodes, own.Inodes)}
	}
	if low.Bytes == 0 {
		room.Bytes = math.MaxInt64
	}
	if low.Inodes == 0 {
		room.Inodes = math.MaxInt64
	}
	return room
}

// roomOf is [Guard.Room] for one user. What they add both raises their count and lowers their allowance, hence the half.
func (g *Guard) roomOf(user string, space Space) Amount {
	of := func(free, low, allowance, added int64) int64 {
		if free >= low {
			return free - low + 1
		}
		return (allowance - added + 2) / 2
	}
	low := space.lowLine()
	allowance := g.allowance(user, space)
	added := g.added[user]
	return Amount{
		of(space.Free.Bytes, low.Bytes, allowance.Bytes, added.Bytes),
		of(space.Free.Inodes, low.Inodes, allowance.Inodes, added.Inodes),
	}
}

// Verdict says that a user is filling the disk.
type Verdict struct {
	User string
	// Inodes is set if it is those that they are using up, and not the space.
	Inodes bool
	// Added is how much of that they have lately added.
	Added int64
}

// Judge returns the users who have just become fillers, or have gone on filling. All jobs must have been measured.
func (g *Guard) Judge(space Space) []Verdict {
	var verdicts []Verdict
	worst := 1.0
	for _, user := range slices.Sorted(maps.Keys(g.added)) {
		added := g.added[user]
		allowance := g.allowance(user, space)
		bytes := float64(added.Bytes) / max(0.5, float64(allowance.Bytes))
		inodes := float64(added.Inodes) / max(0.5, float64(allowance.Inodes))
		verdict := Verdict{User: user, Added: added.Bytes}
		if inodes > bytes {
			verdict = Verdict{User: user, Inodes: true, Added: added.Inodes}
		}
		excess := max(bytes, inodes)
		switch {
		case excess > 1 && space.isBelow(space.criticalLine()): // there is no time to take them one by one
			verdicts = append(verdicts, verdict)
		case excess > worst:
			verdicts = []Verdict{verdict}
			worst = excess
		}
	}
	for _, verdict := range verdicts {
		g.hold(verdict, space)
	}
	if len(verdicts) > 0 {
		clear(g.added)
	}
	return verdicts
}

// hold keeps a filler's jobs waiting until half of what they added has gone again, or the disk is well above its low line.
func (g *Guard) hold(v Verdict, space Space) {
	low := space.lowLine()
	needed := Amount{Bytes: min(low.Bytes/2*3, space.Free.Bytes+v.Added/2+1)}
	if v.Inodes {
		needed = Amount{Inodes: min(low.Inodes/2*3, space.Free.Inodes+v.Added/2+1)}
	}
	g.fillers[v.User] = needed.AtLeast(g.fillers[v.User])
}
