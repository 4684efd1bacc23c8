package image

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	layoutScheme  = "oci"
	archiveScheme = "docker-archive"
	dockerHub     = "docker.io"

	maxReference = 1024
)

// These are stricter than package name, which would let "allowed/../secret" past a pattern.
var (
	hostSyntax       = regexp.MustCompile(`^([a-z0-9]([a-z0-9._-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?$`)
	repositorySyntax = regexp.MustCompile(`^[a-z0-9]+(([./]|__?|-+)[a-z0-9]+)*$`)
	tagSyntax        = regexp.MustCompile(`^(\w[\w.-]*)?$`)
)

// Reference names an image, and where it comes from.
type Reference struct {
	scheme string // empty for a registry
	host   string
	path   string // of the repository, or on this machine
	tag    string
	digest string // in place of a tag
	pin    string
	public bool
}

// Parse reads NAME[:TAG], NAME@DIGEST, oci:/DIR[:TAG] or docker-archive:/FILE[:TAG].
// Its errors wrap [ErrInvalid].
func Parse(text string) (Reference, error) {
	r, err := parse(text)
	if err == nil && !r.Local() && r.digest == "" {
		r.tag = cmp.Or(r.tag, name.DefaultTag)
	}
	return r, err
}

// parse leaves a tag empty if none is given.
func parse(text string) (Reference, error) {
	if len(text) > maxReference {
		return Reference{}, invalid("its name is longer than the limit of %d bytes", maxReference)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return Reference{}, invalid("%.100q has a character that cannot be printed", text)
	}
	scheme, rest, ok := strings.Cut(text, ":")
	if ok && (scheme == layoutScheme || scheme == archiveScheme) {
		path, tag, tagged := strings.Cut(rest, ":")
		if !filepath.IsAbs(path) || (tagged && tag == "") {
			return Reference{}, invalid("%.100q is not %s:PATH[:TAG] with an absolute path", text, scheme)
		}
		return Reference{scheme: scheme, path: filepath.Clean(path), tag: tag}, nil
	}
	if parsed, err := name.ParseReference(text, name.WithDefaultTag("")); err == nil {
		r := Reference{host: canonicalHost(parsed.Context().RegistryStr()), path: parsed.Context().RepositoryStr()}
		if r.host == dockerHub && !strings.Contains(r.path, "/") {
			r.path = "library/" + r.path
		}
		_, ok := parsed.(name.Digest)
		if ok {
			r.digest = parsed.Identifier()
		} else {
			r.tag = parsed.Identifier()
		}
		if hostSyntax.MatchString(r.host) && repositorySyntax.MatchString(r.path) && tagSyntax.MatchString(r.tag) {
			return r, nil
		}
	}
	return Reference{}, invalid("%.100q is not [REGISTRY/]NAME[:TAG|@sha256:DIGEST] with NAME in lower case, such as python:3.13", text)
}

func canonicalHost(host string) string {
	host = strings.ToLower(host)
	if host == name.DefaultRegistry {
		return dockerHub
	}
	return host
}

// String returns the canonical form, such as docker.io/library/python:3.13. A pin is not part of it.
func (r Reference) String() string {
	if r.digest != "" {
		return r.source() + "@" + r.digest
	}
	if r.tag != "" {
		return r.source() + ":" + r.tag
	}
	return r.source()
}

// source is the repository, layout or archive.
func (r Reference) source() string {
	if r.Local() {
		return r.scheme + ":" + r.path
	}
	return r.host + "/" + r.path
}

// Local reports whether the image is read from this machine's files, with the caller's privilege.
func (r Reference) Local() bool { return r.scheme != "" }

// Pin returns the same source, from which [Store.Get] gives only the image with this digest,
// wherever the tag has moved to. An empty digest pins nothing.
func (r Reference) Pin(digest string) Reference {
	r.pin = digest
	return r
}

// Public returns the same source, from which [Store.Get] gives only what anyone on the internet could have. It offers
// no credentials, connects to no loopback, link-local or private address, and uses nothing that was fetched otherwise.
// The exception is a pinned digest, which it takes from the cache however that came there.
func (r Reference) Public() Reference {
	r.public = true
	return r
}

// realm keeps what was fetched for public references apart from the rest, in the cache.
func (r Reference) realm() string {
	if r.public {
		return "public "
	}
	return ""
}

// wanted is the digest that the image must have, if there is one.
func (r Reference) wanted() string { return cmp.Or(r.pin, r.digest) }

// cacheName is what the image is remembered as. A digest counts only within its own repository,
// or knowing one would be a way round a list of permitted images.
func (r Reference) cacheName() string {
	if r.wanted() != "" {
		return r.realm() + "digest " + r.wanted() + " " + r.source()
	}
	return r.realm() + "tag " + r.String()
}

// Matches reports whether a pattern covers the reference. A pattern is a repository, with any tag or
// digest; one tag or digest; or a prefix that ends in "/*". A local reference matches only itself.
func (r Reference) Matches(pattern string) bool {
	p, prefix, err := parsePattern(pattern)
	switch {
	case err != nil:
		return false
	case prefix != "":
		return !r.Local() && strings.HasPrefix(r.source(), prefix)
	case !p.Local() && p.tag == "" && p.digest == "":
		return !r.Local() && r.source() == p.source()
	}
	r.pin = ""
	r.public = false
	return r == p
}

// CheckPattern refuses a pattern that [Reference.Matches] cannot read. Its errors wrap [ErrInvalid].
func CheckPattern(pattern string) error {
	_, _, err := parsePattern(pattern)
	return err
}

func parsePattern(pattern string) (exact Reference, prefix string, err error) {
	if !strings.Contains(pattern, "*") {
		exact, err = parse(pattern)
		return exact, "", err
	}
	const below = "x/x" // two parts, so that "library/" is not implied
	if above, ok := strings.CutSuffix(pattern, "/*"); ok {
		r, err := parse(above + "/" + below)
		if err == nil && !r.Local() {
			return Reference{}, strings.TrimSuffix(r.source(), below), nil
		}
	}
	return Reference{}, "", invalid("in the pattern %.100q, * may only follow a registry or a part of one, as in ghcr.io/team/*", pattern)
}
