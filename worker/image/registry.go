package image

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

var acceptedManifests = strings.Join([]string{
	string(types.OCIImageIndex), string(types.OCIManifestSchema1), string(types.DockerManifestList), string(types.DockerManifestSchema2),
}, ",")

// registries reads images from registries.
type registries struct {
	http         *http.Transport
	public       *publicTransport
	insecure     []string // the hosts that may be reached by plain HTTP
	stallTimeout time.Duration
	log          *slog.Logger
}

func newRegistries(insecure []string, log *slog.Logger) (*registries, error) {
	r := &registries{http: newTransport(), stallTimeout: stallTimeout, log: log}
	r.public = newPublicTransport(r.http)
	for _, host := range insecure {
		if !hostSyntax.MatchString(canonicalHost(host)) {
			return nil, fmt.Errorf("the insecure registry %.100q is not HOST or HOST:PORT", host)
		}
		r.insecure = append(r.insecure, canonicalHost(host))
	}
	return r, nil
}

// repository is a source in a registry. It makes its own two kinds of request, since package remote
// takes manifests of 100 MiB and follows redirects without end.
type repository struct {
	log       *slog.Logger
	name      name.Repository
	plain     bool // it may be reached by plain HTTP
	anonymous bool
	client    http.Client
}

// read reads an image's manifest and configuration from its registry.
func (rs *registries) read(ctx context.Context, ref Reference) (*contents, error) {
	// Only a registry that is listed may refer to the others that are: any user can run one on the loopback.
	g := &guard{next: rs.http, stallTimeout: rs.stallTimeout}
	if ref.public {
		g.next = rs.public
	}
	if slices.Contains(rs.insecure, ref.host) {
		g.plain = rs.insecure
	} else if loopback(ref.host) {
		g.plain = []string{ref.host}
	}
	var options []name.Option
	if g.plain != nil {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(ref.host, options...)
	if err != nil {
		return nil, invalid("%q is not a registry's address", ref.host)
	}
	r := &repository{log: rs.log, name: registry.Repo(ref.path), plain: g.plain != nil, anonymous: ref.public}
	if err := r.connect(ctx, g); err != nil {
		return nil, err
	}
	return readImage(ctx, r, cmp.Or(ref.wanted(), ref.tag))
}

// connect shakes hands with the registry, and logs in if it asks for that.
func (r *repository) connect(ctx context.Context, g *guard) error {
	// The handshake would read an endless body to its end.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*g.stallTimeout, errStalled)
	defer cancel()
	auth, err := r.credentials(ctx)
	if err != nil {
		return err
	}
	retrying := transport.NewRetry(g, transport.WithRetryStatusCodes(
		http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout))
	r.client.Transport, err = transport.NewWithContext(ctx, r.name.Registry, auth, retrying, []string{r.name.Scope(transport.PullScope)})
	refusal, ok := errors.AsType[*transport.Error](err)
	if ok && refusal.StatusCode == http.StatusNotFound {
		return errNoRegistry
	}
	if err != nil {
		return r.explain(ctx, err)
	}
	return nil
}

// credentials looks the registry up in Docker's configuration. That may run a helper program, which the keychain gives
// no way to stop. If it hangs, it is left behind.
func (r *repository) credentials(ctx context.Context) (authn.Authenticator, error) {
	if r.anonymous {
		return authn.Anonymous, nil
	}
	found := make(chan authn.Authenticator, 1)
	go func() {
		auth, err := authn.Resolve(ctx, authn.DefaultKeychain, r.name)
		if err != nil {
			r.log.Error("cannot read the Docker credentials", "registry", r.name.RegistryStr(), "error", err)
			auth = nil
		}
		found <- auth
	}()
	select {
	case auth := <-found:
		if auth != nil {
			return auth, nil
		}
		return nil, fmt.Errorf("%w: the server's Docker credentials cannot be read; its log says why", ErrUnavailable)
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: the server's Docker credential helper has stalled", ErrUnavailable)
	}
}

// open fetches a manifest or a blob.
func (r *repository) open(ctx context.Context, kind, id string) (io.ReadCloser, error) {
	// The transport changes the scheme, if the handshake found plain HTTP.
	address := url.URL{
		Scheme: "https",
		Host:   r.name.RegistryStr(),
		Path:   "/v2/" + r.name.RepositoryStr() + "/" + kind + "/" + id,
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	if kind == manifests {
		request.Header.Set("Accept", acceptedManifests)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, statusError(response.StatusCode, kind)
	}
	return response.Body, nil
}

var errNoRegistry = fmt.Errorf("%w: that address does not answer as a registry does", ErrUnavailable)

// explain puts a failure in this package's own words. The library's text quotes what the server sent, and a user could
// read other services that way.
func (r *repository) explain(ctx context.Context, err error) error {
	unreachable := func(why string) error { return fmt.Errorf("%w: %s", ErrUnreachable, why) }
	refusal, refused := errors.AsType[*transport.Error](err)
	// Where both HTTPS and plain HTTP were tried, err holds two failures.
	switch {
	case ctx.Err() != nil || errors.Is(err, errStalled):
		return errStalled
	case errors.Is(err, errNotPublic):
		return errNotPublic
	case is[*tls.CertificateVerificationError](err):
		return fmt.Errorf("%w: the server does not trust the registry's certificate; an admin can add its CA to the system's", ErrUnavailable)
	case refused:
		return statusError(refusal.StatusCode, manifests)
	case is[*net.DNSError](err):
		return unreachable("the registry's name cannot be resolved")
	case errors.Is(err, syscall.ECONNREFUSED):
		return unreachable("the registry refused the connection")
	case errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH):
		return unreachable("there is no route to the registry")
	case errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, os.ErrDeadlineExceeded):
		return unreachable("the registry does not answer")
	case errors.Is(err, errPlain) || (errors.Is(err, http.ErrSchemeMismatch) && !r.plain):
		return errPlain
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // the address may be a signed one
	}
	cause, _, _ := strings.Cut(err.Error(), "\n") // a token server's answer follows
	r.log.Warn("a registry failed", "registry", r.name.RegistryStr(), "error", fmt.Sprintf("%.300s", cause))
	return errNoRegistry
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func statusError(status int, kind string) error {
	switch {
	case status == http.StatusNotFound && kind == blobs:
		return fmt.Errorf("%w: the registry lacks a part of it", ErrNotFound)
	case status == http.StatusNotFound:
		return fmt.Errorf("%w: the registry has no such name, tag or digest", ErrNotFound)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: it does not exist, or the server's account needs a `docker login` to its registry", ErrDenied)
	case status == http.StatusTooManyRequests:
		return fmt.Errorf("%w: the registry's rate limit was reached", ErrUnreachable)
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: the registry answered with the HTTP status %d", ErrUnreachable, status)
	}
	return fmt.Errorf("%w: the registry answered with the HTTP status %d", ErrUnavailable, status)
}
