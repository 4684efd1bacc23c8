package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most memory that the zstd command gives a stream unless it is told otherwise.
const maxWindow = 128 << 20

// blob is a layer as its source has it.
type blob struct {
	digest v1.Hash // an archive gives none
	diffID v1.Hash // of the tar stream inside
	size   int64
	open   func(context.Context) (io.ReadCloser, error)
}

// unpack makes dir from the blob as it arrives. Nothing may use dir unless that succeeds.
func (b blob) unpack(ctx context.Context, dir string, lowers []string, room *room, read *atomic.Int64) error {
	body, err := b.open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	outer := newDigester(b.digest)
	inner := newDigester(b.diffID)
	raw := bufio.NewReaderSize(readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, errStopped
		}
		n, err := body.Read(p)
		if read.Add(int64(n)) > b.size {
			return 0, invalid("a layer is longer than its manifest says")
		}
		outer.Write(p[:n])
		return n, err
	}), 64<<10)

	stream, err := decompress(raw)
	if err == nil {
		err = unpack(ctx, io.TeeReader(stream, inner), dir, lowers, room)
		stream.Close()
	}
	if err != nil && !errors.Is(err, ErrInvalid) {
		return err
	}
	// Verify the blob before reporting anything about its content: a corrupt download must not pass for a bad image.
	_, failure := io.Copy(io.Discard, raw)
	if failure != nil {
		return failure
	}
	if !outer.matches() || read.Load() != b.size {
		return invalid("what was read as %s has another digest or size", b.digest)
	}
	if err == nil && !inner.matches() {
		return invalid("a layer does not have the diff ID %s that the configuration gives it", b.diffID)
	}
	return err
}

// decompress picks the decoder by the stream's first bytes, since media types are often wrong and archives have none.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	magic, err := r.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 8}):
		z, err := gzip.NewReader(r)
		return z, damaged(err)
	case isZstd(magic):
		z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return z.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

func isZstd(magic []byte) bool {
	skippableFrame := len(magic) == 4 && magic[0]>>4 == 5 && string(magic[1:]) == "\x2a\x4d\x18"
	return skippableFrame || string(magic) == "\x28\xb5\x2f\xfd"
}

// damaged gives a kind to an error from a decoder, unless it only passes on its source's.
func damaged(err error) error {
	if err == nil || hasKind(err) {
		return err
	}
	return invalid("a layer cannot be read as tar, tar+gzip or tar+zstd: %.100q", err)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// digester compares what is written to it with a digest. Anything matches the zero one.
type digester struct {
	hash.Hash
	algorithm string
	want      v1.Hash
}

func newDigester(want v1.Hash) digester {
	if h, err := v1.Hasher(want.Algorithm); err == nil {
		return digester{h, want.Algorithm, want}
	}
	return digester{sha256.New(), "sha256", want}
}

func (d digester) String() string { return fmt.Sprintf("%s:%x", d.algorithm, d.Sum(nil)) }

func (d digester) matches() bool { return d.want == v1.Hash{} || d.String() == d.want.String() }
