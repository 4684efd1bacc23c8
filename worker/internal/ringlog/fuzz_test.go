package ringlog

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
)

// FuzzReader damages a real log. Whatever is done to it, a reader must end, account for each byte
// once, and give no byte that was not written there.
func FuzzReader(f *testing.F) {
	f.Add(uint8(0), uint16(0), []byte{}, false, uint16(0))
	f.Add(uint8(1), uint16(7), []byte{9}, false, uint16(1500))
	f.Add(uint8(2), uint16(12), []byte{0xff, 0xff, 0xff}, false, uint16(3))
	f.Add(uint8(3), uint16(500), make([]byte, 300), true, uint16(0))
	f.Add(uint8(4), uint16(0), []byte{}, true, uint16(9000))
	f.Fuzz(func(t *testing.T, segment uint8, at uint16, patch []byte, cut bool, from uint16) {
		log := newLog(t)
		w := log.NewWriter(8 << 10)
		all := fill(rand.New(rand.NewPCG(1, 1)), w, 40, 300)
		w.Close()
		starts, _ := log.segments()
		file, err := log.Dir.OpenFile(log.segmentName(starts[int(segment)%len(starts)]), os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if file.WriteAt(patch, int64(at)); cut {
			file.Truncate(int64(at) + int64(len(patch)))
		}

		r := log.NewReader(int64(from))
		defer r.Close()
		for offset := int64(from); ; {
			chunk, err := r.Next(w.Extent())
			if errors.Is(err, io.EOF) && offset < w.Extent().End {
				t.Fatalf("ended at %d", offset)
			} else if err != nil { // which is also how a damaged version byte is refused
				break
			}
			if chunk.Offset != offset || chunk.End() <= offset || chunk.End() > int64(len(all)) || chunk.Missed == 0 && string(chunk.Data) != string(all[offset:chunk.End()]) {
				t.Fatalf("at %d: %+v", offset, chunk)
			}
			offset = chunk.End()
		}
		if offset, err := log.FindTail(Tail{Count: int64(from), Lines: cut}, w.Extent()); err == nil && (offset < 0 || offset > int64(len(all))) {
			t.Errorf("a tail at %d", offset)
		}
		if found, _ := log.Recover(); found.End > int64(len(all)) {
			t.Errorf("recovered %+v", found)
		}
	})
}
