package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// RestoredInFallback is why a restored job is in a fallback, even if its own runtime works again.
const RestoredInFallback = "it goes on from a checkpoint that was made there"

// CheckSandbox fills in a spec's runtime and image, and refuses the sandbox options that its owner may not have.
// It returns the runtime that would run the job now, which is none in an external pool. The spec must name its pool.
func (p *Policy) CheckSandbox(owner User, spec job.Spec) (runtimes.Choice, error) {
	check := sandboxCheck{policy: p, user: owner, request: spec.Request, pool: p.Config.Pools[spec.Request.GetPool()]}
	if err := check.files(); err != nil {
		return runtimes.Choice{}, err
	}
	if spec.Request.GetHere() != nil {
		if err := check.here(); err != nil {
			return runtimes.Choice{}, err
		}
		check.pool.Fallback = nil
	}
	switch check.pool.Kind().Site {
	case pool.Outside:
		return runtimes.Choice{}, check.outside()
	case pool.OnRemoteMachine:
		return check.onRemoteMachine()
	}
	return check.onNode(spec.RestoredFrom != "")
}

// WorkerSpec returns a spec for the worker that is held to its owner's entry. It must have passed CheckSandbox.
func (p *Policy) WorkerSpec(owner User, spec job.Spec, choice runtimes.Choice) worker.Spec {
	confined := spec.ForWorker(choice.Runtime)
	confined.Note = choice.Fallback
	owner.Confine(&confined)
	if choice.Capabilities().Remote {
		// A user's totals are cgroups of this host. The account only owns the files that are fetched.
		confined.Group.Totals = worker.Totals{}
		confined.RunAs = p.Account(owner)
	}
	if confined.Image != nil {
		confined.Image.Anonymous = !p.TrustsImage(owner, spec.Request)
	}
	return confined
}

// TrustsImage reports whether a job's image may be pulled with the server's logins, and from any address. That takes an
// admin's choice: of the image itself, of the user's images, or of the pool's default. It must have passed CheckSandbox.
func (p *Policy) TrustsImage(u User, request *jobv1.RunJobRequest) bool {
	return u.IsAdmin() || len(u.GetPolicy().GetImages()) > 0 || request.GetImage() == p.Config.Pools[request.GetPool()].Image
}

// AllowInside returns the allow-list for a command in one of a user's jobs. None applies in an image, so a user who
// has an allow-list must still have that image listed.
func (p *Policy) AllowInside(u User, request *jobv1.RunJobRequest) ([]string, error) {
	check := sandboxCheck{policy: p, user: u, request: request, pool: p.Config.Pools[request.GetPool()]}
	seesHostData := request.GetFiles() != jobv1.Files_FILES_SYSTEM && !hasImage(request)
	if holder := check.heldToSystemBy(); holder != "" && seesHostData {
		return nil, Denied("%s now has files = \"system\", and the job was submitted before that; start another", holder)
	}
	allow := u.GetPolicy().GetAllow()
	if !hasImage(request) || len(allow) == 0 {
		return allow, nil
	}
	return nil, check.image()
}

func hasImage(r *jobv1.RunJobRequest) bool { return r.GetImage() != "" || r.GetRootfs() != "" }

// sandboxCheck is the check of one request.
type sandboxCheck struct {
	policy  *Policy
	user    User
	request *jobv1.RunJobRequest
	pool    config.Pool
}

func (c sandboxCheck) outside() error {
	r := c.request
	asksForImage := hasImage(r) || r.GetPull() || r.GetNoEntrypoint()
	asksForHostParts := len(r.GetMounts())+len(r.GetDevices()) > 0 || r.GetGpus() != 0
	if r.GetRuntime() != "" || asksForImage || asksForHostParts {
		return Invalid("the pool %s is external, so this server gives its jobs no runtime, image, mounts, devices or GPUs; "+
			"tell its consumers with labels", r.GetPool())
	}
	if r.GetFiles() == jobv1.Files_FILES_SYSTEM || r.GetSandbox() || r.GetUser() != "" || r.GetCpuTime().AsDuration() != 0 {
		return Invalid("the pool %s is external, so this server can give its jobs neither --files system, a live sandbox, --user nor --cpu-time", r.GetPool())
	}
	if r.GetPrivate() {
		return Invalid("the pool %s is external, and its consumers read its jobs, so it takes none that has secrets or is private; "+
			"give another --pool", r.GetPool())
	}
	return nil
}

// onNode gives a restored job no new fallback, but lets it go on in the one that it was checkpointed in.
func (c sandboxCheck) onNode(restore bool) (runtimes.Choice, error) {
	r := c.request
	inFallback := restore && !c.pool.Allows(r.GetRuntime())
	if restore {
		if c.pool.Runtimes != nil {
			c.pool.Runtimes = slices.Concat(c.pool.Runtimes, c.pool.Fallback)
		}
		c.pool.Fallback = nil
	}
	if err := c.runtime(); err != nil {
		return runtimes.Choice{}, err
	}
	if err := cmp.Or(c.image(), c.mounts(), c.devices()); err != nil {
		return runtimes.Choice{}, err
	}
	isolates := c.policy.Host.Isolation == nil // without isolation, the host's network is all that there is
	sandboxed := r.GetHere() == nil
	if sandboxed && isolates && !c.user.MayJoin(r.GetNetwork()) {
		return runtimes.Choice{}, ErrNetwork
	}
	if sandboxed && !isolates && !c.policy.RunsUnconfined() {
		return runtimes.Choice{}, c.policy.noSandbox()
	}

	choose := c.policy.Runtimes.Choose
	if c.policy.forAnyNode() {
		choose = c.policy.Runtimes.Consider
	}
	choice, err := choose(r.GetRuntime(), c.pool.Fallback, worker.Capabilities{
		Images:      hasImage(r),
		Checkpoint:  restore,
		Devices:     len(r.GetDevices()) > 0,
		GPUs:        r.GetGpus() > 0,
		Exec:        r.GetSandbox(),
		JoinNetwork: r.GetNetwork() == jobv1.Network_NETWORK_BRIDGE,
	})
	_, down := errors.AsType[*worker.UnavailableError](err)
	if down && !restore {
		return choice, fmt.Errorf("%w; --runtime picks another, and an admin can give the pool %s a fallback", err, r.GetPool())
	}
	if inFallback {
		choice.Fallback = RestoredInFallback
	}
	return choice, err
}

// runtime fills in the request's runtime and the pool's image, and refuses a runtime that does not suit the request or the
// pool.
func (c sandboxCheck) runtime() error {
	r := c.request
	r.Runtime = strings.ToLower(cmp.Or(r.GetRuntime(), c.pool.Runtime))
	can, exists := c.policy.Runtimes.Capabilities(r.GetRuntime())
	if can.Images && !hasImage(r) {
		r.Image = c.pool.Image
	}
	switch {
	case slices.Contains(config.RemoteRuntimes, r.GetRuntime()):
		return Invalid("the runtime %s comes with a pool that says which machine it reaches; "+
			"jobc pool lists them, and --pool picks one", r.GetRuntime())
	case !exists:
		return Invalid("there is no runtime %.70q; there are %s", r.GetRuntime(), strings.Join(c.policy.Config.RuntimeNames(nil), ", "))
	case !c.pool.Allows(r.GetRuntime()):
		return Denied("the pool %s does not allow the runtime %s, only %s; an admin changes that with its runtimes",
			r.GetPool(), r.GetRuntime(), strings.Join(c.pool.Runtimes, ", "))
	case can.Images && !hasImage(r):
		return c.needsImage()
	case !can.Images && hasImage(r):
		return fmt.Errorf("%w; %s", c.lacks("images"), c.waysToAnImage())
	case r.GetImage() != "" && r.GetRootfs() != "":
		return Invalid("give either --image or --rootfs")
	case r.GetPull() && r.GetImage() == "", r.GetNoEntrypoint() && !hasImage(r):
		return Invalid("--pull and --no-entrypoint need an image")
	}
	return nil
}

func (c sandboxCheck) needsImage() error {
	return Invalid("the runtime %s needs an image, and the pool %s has no default; give --image", c.request.GetRuntime(), c.request.GetPool())
}

func (c sandboxCheck) lacks(capability string) error {
	return &worker.CapabilityError{Runtime: c.request.GetRuntime(), Capability: capability}
}

// waysToAnImage names the flags that would give the job a runtime that takes an image.
func (c sandboxCheck) waysToAnImage() string {
	settings := c.policy.Config
	var flags []string
	usableHere := func(r worker.Runtime) bool { return r.Capabilities().Images && c.pool.Allows(r.Name()) }
	for _, name := range settings.RuntimeNames(usableHere) {
		flags = append(flags, "--runtime "+name)
	}
	granted := c.user.GetPolicy().GetPools()
	for _, name := range slices.Sorted(maps.Keys(settings.Pools)) {
		can, _ := c.policy.Runtimes.Capabilities(settings.Pools[name].Runtime)
		if can.Images && (len(granted) == 0 || slices.Contains(granted, name)) {
			flags = append(flags, "--pool "+name)
		}
	}
	if flags == nil {
		return "--runtime picks another once an admin adds it to the pool's runtimes"
	}
	return "give " + strings.Join(flags, " or ")
}

// onRemoteMachine returns a runtime that only stands for the pool's. The runner replaces it with one that reaches a machine.
func (c sandboxCheck) onRemoteMachine() (runtimes.Choice, error) {
	r := c.request
	r.Runtime = strings.ToLower(cmp.Or(r.GetRuntime(), c.pool.Runtime))
	if !hasImage(r) {
		r.Image = c.pool.Image
	}
	choice := runtimes.Choice{Runtime: c.pool.StandIn()}
	can := choice.Capabilities()
	reference, _ := image.Parse(r.GetImage()) // its error is reported with the image's other checks
	switch {
	case r.GetRuntime() != c.pool.Runtime:
		return choice, Denied("the pool %s has only the runtime %s", r.GetPool(), c.pool.Runtime)
	case !can.Images && (hasImage(r) || r.GetPull() || r.GetNoEntrypoint()):
		return choice, c.lacks("images")
	case job.HasSecrets(r):
		return choice, Invalid("the jobs of the pool %s run on other machines, where jobd cannot keep a secret off the disk; "+
			"give another --pool", r.GetPool())
	case len(r.GetDevices()) > 0:
		return choice, c.lacks("devices")
	case r.GetGpus() != 0:
		return choice, c.lacks("gpus")
	case can.Images && !hasImage(r):
		return choice, c.needsImage()
	case r.GetRootfs() != "" || reference.Local():
		return choice, &worker.UnenforcedError{Runtime: c.pool.Runtime, Demand: "an image from the server's files"}
	case !can.Images && len(c.user.GetPolicy().GetAllow()) > 0:
		return choice, Denied("you have an allow-list, which the runtime %s cannot hold a job to", c.pool.Runtime)
	case can.Enforces.Isolation && !c.user.MayJoin(r.GetNetwork()):
		return choice, ErrNetwork
	}
	return choice, c.image()
}
