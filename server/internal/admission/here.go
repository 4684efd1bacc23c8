package admission

import (
	"cmp"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/worker"
)

// claimHere gives a request for a job outside any sandbox the account of the caller who has just made it.
// The stored job keeps that account through its retries and edits.
func claimHere(p *policy.Policy, caller policy.User, request *jobv1.RunJobRequest) error {
	if request.GetHere() == nil {
		return nil
	}
	account, err := p.HereAccount(caller)
	if err != nil {
		return err
	}
	if cmp.Or(request.GetRunAs(), account) != account {
		return policy.Denied("a job with --here runs as your own account, %s, so it takes no other --run-as", account)
	}
	request.RunAs = account

	// The caller's directory, /tmp and ssh-agent are those of this node.
	onWorkerNode := p.Config.Database != "" && !p.Config.NoWorker
	if caller.Account != "" && onWorkerNode && len(request.GetRequire()) == 0 && !request.GetHere().GetAnyNode() {
		request.Require = map[string]string{job.NodeLabel: p.Config.NodeName}
	}
	return nil
}

// applyHereDefaults fills in the limits, network and /tmp of a job outside any sandbox. It gets no limit but the
// ceilings of its owner's entry. [policy.Policy.CheckSandbox] refuses what the owner may not have.
func applyHereDefaults(user policy.User, request *jobv1.RunJobRequest) error {
	if request.GetWorkdir() == "" {
		return policy.Invalid("a job with here needs a workdir")
	}
	request.Network = cmp.Or(request.GetNetwork(), jobv1.Network_NETWORK_HOST)
	request.Tmp = cmp.Or(request.GetTmp(), jobv1.Tmp_TMP_HOST)
	return applyLimits(user, request, worker.Limits{}, allLimits)
}
