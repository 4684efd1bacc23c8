package remote

import (
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/target"
)

// Engine is a Docker Engine to call. It holds credentials, so it prints as its address alone.
type Engine struct {
	// Address is unix:///PATH, or else a host, with a port unless that is 2376.
	Address string
	// CA, Cert and Key, in PEM, are required unless Address is a socket's.
	CA, Cert, Key []byte
	// Via, if it is set, is logged in to by SSH, and Address is reached from there.
	Via *Host
	// Logins is the text of a Docker config.json, whose auths are passed on when an image is pulled.
	Logins []byte
}

func (e Engine) String() string { return e.Address }

// GoString implements [fmt.GoStringer].
func (e Engine) GoString() string { return e.Address }

// Docker returns the runtime "docker". A job needs an image with a [worker.Image.Name]. With the OS windows
// in its terms, it has no pids limit, and is experimental: no Windows engine has been tried.
func Docker(engine Engine, terms Terms) worker.Runtime {
	can := worker.Capabilities{
		Images:      true,
		JoinNetwork: true,
		Enforces: worker.Enforced{
			CPULimit:    true,
			MemoryLimit: true,
			PidsLimit:   target.GoName(terms.OS) != "windows",
			Isolation:   true,
		},
	}
	machine := target.Engine{
		Address: engine.Address,
		CA:      engine.CA,
		Cert:    engine.Cert,
		Key:     engine.Key,
		Logins:  engine.Logins,
		Want:    terms.platform(),
	}
	if engine.Via != nil {
		machine.Via = new(engine.Via.with(Terms{}))
	}
	return newRuntime("docker", can, terms, machine)
}
