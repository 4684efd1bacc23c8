package ringlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jobd/jobd/worker/internal/notify"
)

func newLog(t *testing.T) Log {
	t.Helper()
	dir, err := os.OpenRoot(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	return Log{Dir: dir, Name: "output"}
}

// drain reads to the end of written and checks each chunk against the bytes that were appended.
func drain(t *testing.T, r *Reader, written Extent, all []byte) (gaps []Chunk) {
	t.Helper()
	for {
		at := r.Offset()
		chunk, err := r.Next(written)
		switch {
		case errors.Is(err, io.EOF):
			if at < written.End {
				t.Errorf("ended at %d of %d", at, written.End)
			}
			return gaps
		case err != nil || chunk.Offset != at || chunk.End() <= at:
			t.Errorf("at %d: got offset %d, end %d, error %v", at, chunk.Offset, chunk.End(), err)
			return gaps
		case chunk.Missed > 0:
			gaps = append(gaps, chunk)
		case !bytes.Equal(chunk.Data, all[at:chunk.End()]):
			t.Errorf("wrong bytes at %d", at)
		}
	}
}

func readFrom(t *testing.T, log Log, offset int64, written Extent, all []byte) []Chunk {
	t.Helper()
	r := log.NewReader(offset)
	defer r.Close()
	return drain(t, r, written, all)
}

func fill(rng *rand.Rand, w *Writer, chunks, maxSize int) (all []byte) {
	for range chunks {
		data := make([]byte, 1+rng.IntN(maxSize))
		for i := range data {
			data[i] = byte(rng.Uint32())
		}
		w.Append(uint8(1+rng.IntN(2)), data)
		all = append(all, data...)
	}
	return all
}

func TestRingKeepsItsLimitAndStatesTheRest(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		log, limit := newLog(t), int64(1+rng.IntN(40_000))
		w := log.NewWriter(limit)
		all := fill(rng, w, 200, 700)
		w.Close()
		end := int64(len(all))
		for _, offset := range []int64{0, rng.Int64N(end), end - limit, end} {
			gaps := readFrom(t, log, offset, w.Extent(), all)
			if len(gaps) > 1 || len(gaps) == 1 && (gaps[0].Loss != Overwritten || gaps[0].End() > end-limit) {
				t.Errorf("seed %d, limit %d of %d, from %d: gaps %+v", seed, limit, end, offset, gaps)
			}
			if offset == 0 && (len(gaps) == 0 || end-gaps[0].End() > limit+w.segmentSize+700) {
				t.Errorf("seed %d: kept too much for a limit of %d: gaps %+v", seed, limit, gaps)
			}
		}
	}
}

func TestFollowersRaceTheWriter(t *testing.T) {
	var all []byte
	for i := range 2_000_000 {
		all = fmt.Appendln(all, i+1)
	}
	for name, limit := range map[string]int64{"tiny segments": 0, "overtaken": 8 << 10} {
		t.Run(name, func(t *testing.T) {
			log := newLog(t)
			w := log.NewWriter(limit)
			w.segmentSize = minSegment
			defer w.Close()
			var written notify.Value[Extent]
			var followers sync.WaitGroup
			for range 3 {
				followers.Go(func() {
					r := log.NewReader(0)
					defer r.Close()
					for !t.Failed() {
						extent, changed := written.Watch()
						for _, gap := range drain(t, r, extent, all) {
							if limit == 0 || gap.Loss != Overwritten {
								t.Errorf("gap %+v", gap)
							}
						}
						if extent.End == int64(len(all)) {
							return
						}
						<-changed
					}
				})
			}
			for data := range slices.Chunk(all, 4096) {
				w.Append(1, data)
				written.Set(w.Extent())
			}
			followers.Wait()
		})
	}
}

func TestDamageIsStatedAndTheRestIsRead(t *testing.T) {
	harms := map[string]func([]byte) []byte{
		"zeroed tail":  func(b []byte) []byte { clear(b[len(b)-10:]); return b },
		"all zeros":    func(b []byte) []byte { clear(b); return b },
		"cut short":    func(b []byte) []byte { return b[:len(b)-1] },
		"emptied":      func([]byte) []byte { return nil },
		"flipped byte": func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
	}
	for name, harm := range harms {
		for _, which := range []string{"first", "middle", "last"} {
			t.Run(name+"/"+which, func(t *testing.T) {
				log := newLog(t)
				w := log.NewWriter(0)
				w.segmentSize = minSegment
				all := fill(rand.New(rand.NewPCG(1, 0)), w, 100, 200)
				w.Close()
				bounds := append(w.starts, w.written.End) //nolint:gocritic // the writer is done
				i := map[string]int{"first": 0, "middle": len(w.starts) / 2, "last": len(w.starts) - 1}[which]
				path := filepath.Join(log.Dir.Name(), log.segmentName(bounds[i]))
				data, _ := os.ReadFile(path)
				if err := os.WriteFile(path, harm(data), 0o600); err != nil {
					t.Fatal(err)
				}
				gaps := readFrom(t, log, 0, w.Extent(), all)
				if len(gaps) != 1 || gaps[0].Loss != Damaged || gaps[0].Offset < bounds[i] || gaps[0].End() != bounds[i+1] {
					t.Errorf("segment %d to %d: gaps %+v", bounds[i], bounds[i+1], gaps)
				}
			})
		}
	}
}

func TestFailedWritesBecomeGaps(t *testing.T) {
	log := newLog(t)
	w := log.NewWriter(0)
	defer w.Close()
	all := []byte("aaaabbbbccccdddd")
	w.Append(1, all[:4])
	good := w.file
	w.file, _ = os.Open(good.Name()) // read-only, so writes fail
	broken := w.file
	w.Append(1, all[4:8])
	w.file = good
	w.Append(1, all[8:12])
	w.file = broken
	w.Append(1, all[12:])
	good.Close()
	gaps := readFrom(t, log, 0, w.Extent(), all)
	if got := fmt.Sprint(gaps); got != fmt.Sprint([]Chunk{{Offset: 4, Missed: 4, Loss: Dropped}, {Offset: 12, Missed: 4, Loss: Dropped}}) {
		t.Errorf("gaps: %s", got)
	}
}

func TestKeepFromOutranksTheLimit(t *testing.T) {
	log := newLog(t)
	w := log.NewWriter(1000)
	defer w.Close()
	w.KeepFrom(5000)
	all := fill(rand.New(rand.NewPCG(2, 0)), w, 200, 300)
	if gaps := readFrom(t, log, 0, w.Extent(), all); len(gaps) != 1 || gaps[0].End() > 5000 {
		t.Errorf("gaps: %+v", gaps)
	}
}

func TestResumeAfterATornWrite(t *testing.T) {
	log := newLog(t)
	w := log.NewWriter(0)
	w.Append(1, []byte("kept"))
	w.Append(1, []byte("torn"))
	if err := w.file.Truncate(w.fileSize - 1); err != nil {
		t.Fatal(err)
	}
	w.Close()
	w, err := log.ResumeWriter(0)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	w.Append(1, []byte("more"))
	if gaps := readFrom(t, log, 0, w.Extent(), []byte("keptmore")); len(gaps) > 0 || w.Extent().End != 8 {
		t.Errorf("gaps %+v, extent %+v", gaps, w.Extent())
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	log := newLog(t)
	if err := log.Dir.WriteFile(log.segmentName(0), []byte(magic+"\x02rest"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := log.NewReader(0).Next(Extent{End: 1, Stored: 1}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

func TestFindTailAgreesWithAModel(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		log := newLog(t)
		w := log.NewWriter(0)
		w.segmentSize = 100
		var all []byte
		var streams []uint8
		for range 40 {
			stream, data := uint8(1+rng.IntN(2)), make([]byte, 1+rng.IntN(8))
			for i := range data {
				data[i] = "ab\n"[rng.IntN(3)]
				streams = append(streams, stream)
			}
			w.Append(stream, data)
			all = append(all, data...)
		}
		w.Close()
		for range 30 {
			tail := Tail{Count: rng.Int64N(70), Lines: rng.IntN(2) == 0, Stream: uint8(rng.IntN(3))}
			from := func(offset int64) (text string) {
				for i := offset; i < int64(len(all)); i++ {
					if tail.Stream == 0 || streams[i] == tail.Stream {
						text += string(all[i])
					}
				}
				return text
			}
			units := strings.Split(from(0), "")
			if tail.Lines {
				units = slices.Collect(strings.Lines(from(0)))
			}
			want := strings.Join(units[max(0, len(units)-int(tail.Count)):], "")
			if offset, err := log.FindTail(tail, w.Extent()); err != nil || from(offset) != want {
				t.Fatalf("seed %d, %+v: got %q, %v; want %q", seed, tail, from(offset), err, want)
			}
		}
	}
}
