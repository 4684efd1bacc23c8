package docker

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobd/jobd/worker/internal/remote"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
)

// findImage returns the job's image, which it pulls if the engine lacks it or the job asks for that.
func (l *link) findImage(ctx context.Context, job remote.Job, logins []byte) (image.InspectResponse, error) {
	var found client.ImageInspectResult
	name, err := reference.ParseDockerRef(job.Image) // a full name, which the engine cannot take for the start of an id
	if err != nil {
		return found.InspectResponse, fmt.Errorf("%.200q is not an image's name: %w", job.Image, err)
	}
	inspect := func() (err error) {
		found, err = l.api.ImageInspect(ctx, name.String())
		return err
	}
	if !job.Pull {
		if err := l.do(ctx, inspect); !errdefs.IsNotFound(err) {
			return found.InspectResponse, err
		}
	}
	if job.Anonymous {
		logins = nil
	}
	if err := l.pull(ctx, name, logins); err != nil {
		return found.InspectResponse, fmt.Errorf("%s could not be pulled: %w", job.Image, err)
	}
	err = l.do(ctx, inspect)
	return found.InspectResponse, err
}

func (l *link) pull(ctx context.Context, name reference.Named, logins []byte) error {
	auth, err := login(logins, reference.Domain(name))
	if err != nil {
		return err
	}
	return l.do(ctx, func() error {
		progress, err := l.api.ImagePull(ctx, name.String(), client.ImagePullOptions{RegistryAuth: auth})
		if err != nil {
			return err
		}
		return progress.Wait(ctx)
	})
}

// login returns what a config.json has for one registry. Its errors quote nothing of that file.
func login(config []byte, domain string) (string, error) {
	var file struct {
		Auths map[string]registry.AuthConfig
	}
	if len(config) > 0 && json.Unmarshal(config, &file) != nil {
		return "", errors.New("the registry logins are not a Docker config.json")
	}
	for _, key := range slices.Sorted(maps.Keys(file.Auths)) {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		isHub := domain == "docker.io" && host == "index.docker.io"
		if host != domain && !isHub {
			continue
		}
		auth := file.Auths[key]
		if auth.Auth != "" {
			pair, err := base64.StdEncoding.DecodeString(auth.Auth)
			if err != nil {
				return "", fmt.Errorf("the login for %s is not in base64", domain)
			}
			auth.Username, auth.Password, _ = strings.Cut(string(pair), ":")
		}
		auth.Auth = ""
		auth.ServerAddress = key
		return authconfig.Encode(auth)
	}
	return "", nil
}
