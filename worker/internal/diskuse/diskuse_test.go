package diskuse

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const gib = 1 << 30

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func disk(free int64) Space { return Space{Size: Amount{Bytes: 100 * gib}, Free: Amount{Bytes: free}} }

func TestWhoIsAFiller(t *testing.T) {
	for name, c := range map[string]struct {
		added map[string]int64
		free  int64
		want  []string
	}{
		"nobody while there is room":         {map[string]int64{"a": 90 * gib}, 3 * gib, nil},
		"nobody who added less than is left": {map[string]int64{"a": gib / 2}, gib, nil},
		"only the one who added the most":    {map[string]int64{"a": 3 * gib, "b": 9 * gib}, gib, []string{"b"}},
		"all at once, near the end":          {map[string]int64{"a": gib, "b": gib, "c": 1 << 20}, 100 << 20, []string{"a", "b"}},
		"no small job on a full disk":        {map[string]int64{"a": 1 << 20}, 0, nil},
	} {
		g := NewGuard()
		for user, bytes := range c.added {
			g.Add(user, Amount{Bytes: bytes})
		}
		g.Judge(disk(c.free))
		if !slices.Equal(g.Fillers(), c.want) {
			t.Errorf("%s: got %v", name, g.Fillers())
		}
	}
}

func TestAFillerWaitsUntilRoomIsMade(t *testing.T) {
	g := NewGuard()
	g.Add("a", Amount{Bytes: 2 * gib})
	g.Judge(disk(gib))
	for _, c := range []struct{ free, fillers int64 }{{gib, 1}, {gib + gib/2, 1}, {2*gib + 1, 0}} {
		g.Relax(disk(c.free), time.Now())
		if len(g.Fillers()) != int(c.fillers) {
			t.Errorf("with %d free: %v", c.free, g.Fillers())
		}
	}
}

// The watch measures nothing until the room is used up, so no verdict may come before that.
func TestNobodyBecomesAFillerWithinTheRoom(t *testing.T) {
	for seed := range uint64(200) {
		random, g, free := rand.New(rand.NewPCG(seed, 0)), NewGuard(), int64(10*gib)
		for range 100 {
			user := fmt.Sprint(random.IntN(4))
			if slices.Contains(g.Fillers(), user) {
				continue
			}
			room := g.Room(disk(free)).Bytes
			step := random.Int64N(max(0, room)+1) + random.Int64N(2)<<20
			free -= step
			g.Add(user, Amount{Bytes: step})
			if verdicts := g.Judge(disk(free)); step < room && len(verdicts) > 0 && free >= disk(0).criticalLine().Bytes {
				t.Fatalf("seed %d: %v after %d of %d, with %d free", seed, verdicts, step, room, free)
			}
			if disk(free).IsFull() {
				t.Fatalf("seed %d: four users filled the disk", seed)
			}
		}
	}
}

func TestATreeIsMeasuredWholeAndOnce(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	mib := make([]byte, 1<<20)
	must(0, os.WriteFile(outside+"/file", mib, 0o600))
	must(0, os.Symlink(outside, dir+"/link"))
	must(0, os.WriteFile(dir+"/file", mib, 0o600))
	must(0, os.Link(dir+"/file", dir+"/again"))
	must(0, os.WriteFile(dir+"/sparse", nil, 0o600))
	must(0, os.Truncate(dir+"/sparse", gib))
	// No path can name a file this deep.
	const depth = 100
	fd, name := must(unix.Open(dir, unix.O_DIRECTORY, 0)), strings.Repeat("d", 100)
	for range depth {
		must(0, unix.Mkdirat(fd, name, 0o700))
		child := must(unix.Openat(fd, name, unix.O_DIRECTORY, 0))
		unix.Close(fd)
		fd = child
	}
	defer unix.Close(fd)
	deep := os.NewFile(uintptr(must(unix.Openat(fd, "file", unix.O_CREAT|unix.O_WRONLY, 0o600))), "")
	defer deep.Close()
	must(deep.Write(mib))

	var m Measurement
	m.AddTree(dir)
	if m.Kept.Inodes != depth+4 || m.Kept.Bytes < 2<<20 || m.Kept.Bytes >= 3<<20 {
		t.Errorf("got %+v", m.Kept)
	}
}

func TestOpenFilesThatNoWalkFinds(t *testing.T) {
	dir := t.TempDir()
	must(0, os.Mkdir(dir+"/job", 0o700))
	for name, mib := range map[string]int{"deleted": 1, "job/kept": 2, "elsewhere": 4} {
		file := must(os.Create(dir + "/" + name))
		defer file.Close()
		must(file.Write(make([]byte, mib<<20)))
	}
	must(0, os.Remove(dir+"/deleted"))
	disk := must(os.Open(dir))
	defer disk.Close()

	var m Measurement
	m.AddOpenFiles([]int{os.Getpid(), os.Getpid()}, disk, time.Unix(0, 0))
	m.AddTree(dir + "/job")
	if m.Kept.Bytes>>20 != 3 || m.Outside().Bytes>>20 != 4 {
		t.Errorf("got %+v, and %+v outside", m.Kept, m.Outside())
	}
}
