package slurm

import (
	"cmp"
	"context"
	"os/user"
	"slices"
	"strings"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// localPrefix begins the name of a user of jobd's who is a Unix account.
const localPrefix = "unix:"

// server is jobd, with what it says of itself and of the caller.
type server struct {
	*client.Client
	info *jobv1.GetInfoResponse
}

func (c *call) connect(ctx context.Context) (*server, error) {
	api, err := c.host.Connect()
	if err != nil {
		return nil, err
	}
	info, err := api.GetInfo(ctx, &jobv1.GetInfoRequest{})
	return &server{Client: api, info: info}, err
}

func (s *server) isCluster() bool { return s.info.GetNode() != "" }

// hostname returns the name of the node that answers.
func (s *server) hostname() string {
	short, _, _ := strings.Cut(s.info.GetHostname(), ".")
	return cmp.Or(s.info.GetNode(), short)
}

// caller returns the name by which Slurm's commands know the caller.
func (s *server) caller() string {
	if account, isLocal := strings.CutPrefix(s.info.GetUser(), localPrefix); isLocal {
		return account
	}
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return s.info.GetUser()
}

// isCaller reports whether a name means the caller: it is their account's, or their name on the server.
func (s *server) isCaller(name string) bool { return name == s.caller() || name == s.info.GetUser() }

// usablePools returns the pools in which the caller can run a job with here, the default first.
func (s *server) usablePools(ctx context.Context) ([]*jobv1.Pool, error) {
	self, err := s.GetSelf(ctx, &jobv1.GetSelfRequest{})
	if err != nil {
		return nil, err
	}
	listed, err := s.ListPools(ctx, &jobv1.ListPoolsRequest{})
	granted := self.GetUser().GetPolicy().GetPools()
	pools := slices.DeleteFunc(listed.GetPools(), func(pool *jobv1.Pool) bool {
		runsElsewhere := slices.Contains([]string{"", "external", "ssh", "winrm", "docker"}, pool.GetRuntime())
		return runsElsewhere || (len(granted) > 0 && !slices.Contains(granted, pool.GetName()))
	})
	rank := func(pool *jobv1.Pool) int {
		if pool.GetName() == "default" {
			return -1
		}
		return max(0, slices.Index(granted, pool.GetName()))
	}
	slices.SortStableFunc(pools, func(a, b *jobv1.Pool) int { return cmp.Compare(rank(a), rank(b)) })
	return pools, err
}

// workers returns the nodes that run jobs. A standalone server is its own one node.
func (s *server) workers(ctx context.Context, pools []*jobv1.Pool) ([]*jobv1.Node, error) {
	if s.isCluster() {
		listed, err := s.ListNodes(ctx, &jobv1.ListNodesRequest{})
		return slices.DeleteFunc(listed.GetNodes(), func(node *jobv1.Node) bool { return !node.GetWorker() }), err
	}
	node := &jobv1.Node{Name: s.hostname(), State: jobv1.Node_STATE_READY, Gpus: s.info.GetGpus(), Version: s.info.GetVersion()}
	for _, pool := range pools {
		node.Pools = append(node.Pools, pool.GetName())
		node.Cpus = max(node.GetCpus(), pool.GetCpus())
		node.MemoryBytes = max(node.GetMemoryBytes(), pool.GetMemoryBytes())
		node.ReservedCpus += pool.GetReservedCpus()
		node.ReservedMemoryBytes += pool.GetReservedMemoryBytes()
		node.Running += pool.GetRunning()
	}
	return []*jobv1.Node{node}, nil
}
