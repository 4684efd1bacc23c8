package image

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	maxLayers   = 127
	maxManifest = 1 << 20
	maxConfig   = 8 << 20
	maxDefaults = 64 << 10
	maxNesting  = 4 // of indexes

	platform = "linux/" + runtime.GOARCH
)

// contents is an image whose layers are yet to be read.
type contents struct {
	digest   string
	defaults defaults
	layers   []blob
}

// defaults are the parts of an image's configuration that a job gets.
type defaults struct {
	Entrypoint, Cmd, Env []string
	WorkingDir, User     string
	StopSignal           string
}

// manifest is an image's manifest or an index.
type manifest struct {
	SchemaVersion     int
	Config            v1.Descriptor
	Layers, Manifests []v1.Descriptor
}

// source is a registry's repository, or a layout. Its errors have a kind.
type source interface {
	open(ctx context.Context, kind, id string) (io.ReadCloser, error)
}

// The kinds of thing that a source holds.
const (
	manifests = "manifests"
	blobs     = "blobs"
)

// readImage follows a tag or a digest down to the image for this platform.
func readImage(ctx context.Context, from source, id string) (*contents, error) {
	var top string
	for range maxNesting {
		var m manifest
		digest, err := readDocument(ctx, from, manifests, id, maxManifest, &m)
		if err != nil {
			return nil, err
		}
		if top == "" {
			top = digest
		}
		if m.SchemaVersion != 2 {
			return nil, invalid("its manifest is not of schema version 2")
		}
		if m.Manifests == nil {
			return m.contents(ctx, from, top)
		}
		id, err = choosePlatform(m.Manifests)
		if err != nil {
			return nil, err
		}
	}
	return nil, invalid("its indexes are nested more than %d deep", maxNesting-1)
}

// readDocument decodes some JSON, and verifies it if id is a digest.
func readDocument(ctx context.Context, from source, kind, id string, limit int64, into any) (digest string, err error) {
	body, err := from.open(ctx, kind, id)
	if err != nil {
		return "", err
	}
	defer body.Close()
	want, _ := v1.NewHash(id) // zero for a tag
	return decode(body, want, limit, into)
}

// decode reads, verifies and parses a JSON document. Its errors quote nothing of it, since it may come from any HTTP server.
func decode(r io.Reader, want v1.Hash, limit int64, into any) (digest string, err error) {
	sum := newDigester(want)
	data, err := io.ReadAll(io.TeeReader(io.LimitReader(r, limit+1), sum))
	switch {
	case err != nil:
		return "", err
	case int64(len(data)) > limit:
		return "", fmt.Errorf("%w: a manifest or configuration is over the limit of %s", ErrTooLarge, bytesText(limit))
	case !sum.matches():
		return "", invalid("what was read as %s has another digest", want)
	case json.Unmarshal(data, into) != nil:
		return "", invalid("a manifest or configuration is malformed")
	}
	return sum.String(), nil
}

// choosePlatform returns the digest of the entry for this machine. One that names no platform is a
// last resort, and its configuration has the last word.
func choosePlatform(entries []v1.Descriptor) (string, error) {
	i := slices.IndexFunc(entries, func(d v1.Descriptor) bool {
		p := d.Platform
		// Later variants need instructions that this CPU may lack.
		return p != nil && p.OS+"/"+p.Architecture == platform && slices.Contains([]string{"", "v1", "v8"}, p.Variant)
	})
	if i < 0 {
		i = slices.IndexFunc(entries, func(d v1.Descriptor) bool { return d.Platform == nil })
	}
	if i < 0 {
		return "", fmt.Errorf("%w: it is not built for %s", ErrNotFound, platform)
	}
	if entries[i].Digest.Hex == "" {
		return "", invalid("an entry in its index has no digest")
	}
	return entries[i].Digest.String(), nil
}

// contents checks a manifest's layers, and reads the image's configuration.
func (m *manifest) contents(ctx context.Context, from source, digest string) (*contents, error) {
	isImage := m.Config.MediaType == types.OCIConfigJSON || m.Config.MediaType == types.DockerConfigJSON
	if !isImage || m.Config.Digest.Hex == "" {
		return nil, invalid("it is not a container image, but some other artifact")
	}
	var layers []blob
	for _, d := range m.Layers {
		kind := string(d.MediaType)
		switch {
		case len(d.URLs) > 0:
			return nil, invalid("it has a foreign layer, which is kept outside its registry")
		case !strings.Contains(kind, ".tar") || strings.HasSuffix(kind, "+encrypted"):
			return nil, invalid("it has a layer that is encrypted, or is not a tar archive")
		case d.Digest.Hex == "" || d.Size < 0:
			return nil, invalid("it has a layer without a digest or a size")
		}
		layers = append(layers, blob{
			digest: d.Digest,
			size:   d.Size,
			open: func(ctx context.Context) (io.ReadCloser, error) {
				return from.open(ctx, blobs, d.Digest.String())
			},
		})
	}
	var c configuration
	if _, err := readDocument(ctx, from, blobs, m.Config.Digest.String(), maxConfig, &c); err != nil {
		return nil, err
	}
	return c.contents(digest, layers)
}

// configuration is an image's configuration, without the history and the labels, which can be large.
type configuration struct {
	OS, Architecture string
	Config           defaults
	RootFS           struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// contents checks that an image suits this machine, and gives each layer its diff ID.
func (c *configuration) contents(digest string, layers []blob) (*contents, error) {
	otherOS := c.OS != "" && c.OS != "linux"
	otherArch := c.Architecture != "" && c.Architecture != runtime.GOARCH
	switch {
	case otherOS || otherArch:
		return nil, invalid("it is built for %.40q, and this machine is %s", c.OS+"/"+c.Architecture, platform)
	case len(layers) > maxLayers:
		return nil, fmt.Errorf("%w: it has %d layers, and the limit is %d", ErrTooLarge, len(layers), maxLayers)
	case len(layers) != len(c.RootFS.DiffIDs):
		return nil, invalid("its manifest has %d layers and its configuration %d", len(layers), len(c.RootFS.DiffIDs))
	}
	for i, diffID := range c.RootFS.DiffIDs {
		layers[i].diffID = diffID
		if diffID.Hex == "" {
			return nil, invalid("it has a layer without a diff ID")
		}
		if layers[i].size > maxLayerBytes {
			return nil, fmt.Errorf("%w: a layer is over the limit of %s", ErrTooLarge, bytesText(maxLayerBytes))
		}
	}
	err := c.Config.check()
	if err != nil {
		return nil, err
	}
	if len(layers) == 0 {
		// An overlay needs something to lie on.
		layers = []blob{{open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("")), nil }}}
	}
	return &contents{digest, c.Config, layers}, nil
}

// check bounds an image's command and environment, and drops what Docker would ignore of them.
func (d *defaults) check() error {
	size := 0
	for _, text := range slices.Concat(d.Entrypoint, d.Cmd, d.Env, []string{d.WorkingDir, d.User, d.StopSignal}) {
		size += len(text) + 16 // each string costs memory even if it is empty
		if size > maxDefaults {
			return fmt.Errorf("%w: its entrypoint, command and environment are over the limit of %s", ErrTooLarge, bytesText(maxDefaults))
		}
		if strings.ContainsRune(text, 0) {
			return invalid("its entrypoint, command, environment, working directory, user or stop signal has a NUL")
		}
	}
	// To Docker, a name alone unsets the variable, and an entrypoint of one empty word is none.
	d.Env = slices.DeleteFunc(d.Env, func(variable string) bool { return strings.IndexByte(variable, '=') < 1 })
	if slices.Equal(d.Entrypoint, []string{""}) {
		d.Entrypoint = nil
	}
	return nil
}
