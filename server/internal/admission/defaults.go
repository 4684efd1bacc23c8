package admission

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/worker"
)

// Defaults returns the limits and the account that a user's job gets on a node if it asks for none.
func Defaults(p *policy.Policy, user policy.User) *jobv1.RunJobRequest {
	request := &jobv1.RunJobRequest{RunAs: p.Account(user)}
	_ = applyLimits(user, request, p.DefaultLimits, allLimits) // it asks for nothing, so nothing is refused
	return request
}

// applyDefaults fills in a request's pool, limits, account, network and /tmp, and refuses those that the user may not have.
// [policy.Policy.CheckSandbox] does the same for the runtime, image, mounts and devices.
func applyDefaults(p *policy.Policy, user policy.User, request *jobv1.RunJobRequest) (warnings []string, _ error) {
	poolErr := applyPool(p.Config, user, request)
	settings := p.Config.Pools[request.GetPool()]
	if settings.Kind().RunsRemotely() && request.GetHere() == nil {
		err := cmp.Or(poolErr, applyRemoteDefaults(p, user, request, settings), applyQueueing(user, request, settings.Kind()))
		return p.Runtimes.Machines.PoolWarnings(request.GetPool()), err
	}

	if request.GetLimits().GetIoBytesPerSecond() > 0 && p.Host.Cgroups == "hybrid" {
		warnings = append(warnings, policy.HybridIOWarning)
	}
	if request.GetHere() != nil {
		return warnings, cmp.Or(applyHereDefaults(user, request), poolErr, applyQueueing(user, request, settings.Kind()))
	}
	return warnings, cmp.Or(
		applyLimits(user, request, p.DefaultLimits, allLimits),
		applyIsolation(p, user, request),
		poolErr,
		applyQueueing(user, request, settings.Kind()),
	)
}

// applyPool fills in a request's pool, and refuses one that the user may not use.
func applyPool(settings *config.Config, user policy.User, request *jobv1.RunJobRequest) error {
	allowed := allowedPools(settings, user)
	if len(allowed) == 0 {
		return policy.Denied("you may use no pool; an admin grants one with pools")
	}
	standard := allowed[0]
	if slices.Contains(allowed, config.DefaultPool) {
		standard = config.DefaultPool
	}
	request.Pool = strings.ToLower(cmp.Or(request.GetPool(), standard))

	_, exists := settings.Pools[request.GetPool()]
	switch {
	case !exists:
		return policy.Invalid("there is no pool %.70q; you may use %s", request.GetPool(), strings.Join(allowed, ", "))
	case !slices.Contains(allowed, request.GetPool()):
		return policy.Denied("you may not use the pool %s, only %s", request.GetPool(), strings.Join(allowed, ", "))
	}
	return nil
}

func allowedPools(settings *config.Config, user policy.User) []string {
	if granted := user.GetPolicy().GetPools(); len(granted) > 0 {
		return granted
	}
	// Nothing holds a consumer to an allow-list, so a user who has one must be granted an external pool by name.
	hasAllowList := len(user.GetPolicy().GetAllow()) > 0
	return slices.DeleteFunc(slices.Sorted(maps.Keys(settings.Pools)), func(name string) bool {
		return hasAllowList && settings.Pools[name].Kind().HasConsumers()
	})
}

// defaultIsolation returns the network and the /tmp of a job that asks for neither.
func defaultIsolation(canIsolate bool) (jobv1.Network, jobv1.Tmp) {
	if canIsolate {
		return jobv1.Network_NETWORK_NONE, jobv1.Tmp_TMP_PRIVATE
	}
	return jobv1.Network_NETWORK_HOST, jobv1.Tmp_TMP_HOST
}

// applyIsolation covers the account, the network and /tmp of a job that runs on a node.
func applyIsolation(p *policy.Policy, user policy.User, request *jobv1.RunJobRequest) error {
	account := p.Account(user)
	network, tmp := defaultIsolation(p.Host.Isolation == nil)
	request.RunAs = cmp.Or(request.GetRunAs(), account)
	request.Network = cmp.Or(request.GetNetwork(), network)
	request.Tmp = cmp.Or(request.GetTmp(), tmp)

	mayShareTmp := user.IsAdmin()
	if granted := user.GetPolicy().HostTmp; granted != nil {
		mayShareTmp = *granted
	}
	switch {
	case request.GetRunAs() != account && !user.IsAdmin():
		return policy.Denied("your jobs run as %s; an admin changes that with run_as", account)
	case request.GetNetwork() != network && !user.MayJoin(request.GetNetwork()):
		return policy.ErrNetwork
	case request.GetTmp() != tmp && request.GetTmp() == jobv1.Tmp_TMP_HOST && !mayShareTmp:
		return policy.Denied("you may not use the host's /tmp; an admin allows it with host_tmp")
	}
	return nil
}

// applyRemoteDefaults gives no default for what the pool's runtime cannot enforce. If the request asks for such a thing,
// the worker's check refuses it.
func applyRemoteDefaults(p *policy.Policy, user policy.User, request *jobv1.RunJobRequest, settings config.Pool) error {
	enforces := settings.StandIn().Capabilities().Enforces
	kinds := limitKinds{cpus: enforces.CPULimit, memory: enforces.MemoryLimit, pids: enforces.PidsLimit}
	if err := applyLimits(user, request, p.Config.Limits(), kinds); err != nil {
		return err
	}
	network, tmp := defaultIsolation(enforces.Isolation)
	request.Network = cmp.Or(request.GetNetwork(), network)
	request.Tmp = cmp.Or(request.GetTmp(), tmp)
	switch {
	case request.GetRunAs() != "":
		return &worker.UnenforcedError{Runtime: settings.Runtime, Demand: "another account"}
	case settings.Kind().HasFleet() && len(request.GetRequire()) > 0:
		return policy.Invalid("the pool %s has a fleet, whose machines have no labels to require", request.GetPool())
	}
	return nil
}
