package image

import (
	"reflect"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/jobd/jobd/worker"
)

func TestPull(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	config := v1.Config{Entrypoint: []string{"sh", "-c"}, Cmd: []string{"true"}, Env: []string{"A=b", "UNSET"}, WorkingDir: "/app"}
	image := imageWith(config, layerOf(tarOf(file("bin/sh", "shell"))), layerOf(tarOf(file("app/main", "code"))))
	lease := get(t, s, r.push("team/app:1", image))
	expectFiles(t, lease, "app/ app/main=code bin/ bin/sh=shell")
	want := worker.Image{
		Layers: lease.Layers, Digest: must(image.Digest()).String(),
		Entrypoint: config.Entrypoint, Command: config.Cmd, Env: []string{"A=b"}, WorkDir: "/app",
	}
	if !reflect.DeepEqual(lease.Image, want) || len(lease.Layers) != 2 {
		t.Errorf("got %+v, want %+v", lease.Image, want)
	}
}
