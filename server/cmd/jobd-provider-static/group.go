package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/atomicwriter"

	"github.com/jobd/jobd/server/provider"
)

// group is the [provider.InstanceGroup] for a fixed list of hosts.
type group struct {
	hosts map[string]host // by address
	path  string

	mu    sync.Mutex // guards state, and its file
	state state
}

// state has each address once. Those that have been free the longest come first.
type state struct {
	Taken, Free []string
}

func (g *group) Init(_ context.Context, s provider.Settings) (provider.Info, error) {
	hosts, err := readHosts(s)
	if err != nil {
		return provider.Info{}, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.path = filepath.Join(s.StateDir, "hosts.json")
	g.hosts = map[string]host{}
	var saved state
	data, err := os.ReadFile(g.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return provider.Info{}, err
	}
	if err == nil && json.Unmarshal(data, &saved) != nil {
		return provider.Info{}, fmt.Errorf("%s is damaged; remove it", g.path)
	}
	g.state = state{}
	for _, h := range hosts {
		g.hosts[h.Address] = h
		if slices.Contains(saved.Taken, h.Address) {
			g.state.Taken = append(g.state.Taken, h.Address)
		} else {
			g.state.Free = append(g.state.Free, h.Address)
		}
	}
	slices.SortStableFunc(g.state.Free, func(a, b string) int { return slices.Index(saved.Free, a) - slices.Index(saved.Free, b) })
	return provider.Info{Name: "static", MaxSize: len(hosts), Reused: true}, nil
}

func (g *group) Update(context.Context) (list provider.Group, _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, address := range g.state.Taken {
		list.Instances = append(list.Instances, provider.Instance{ID: address, State: provider.Running})
	}
	return list, nil
}

func (g *group) Increase(_ context.Context, n int) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	count := max(0, min(n, len(g.state.Free)))
	err := g.save(state{Taken: slices.Concat(g.state.Taken, g.state.Free[:count]), Free: g.state.Free[count:]})
	if err != nil {
		return 0, err
	}
	if count < n {
		return count, fmt.Errorf("all %d hosts are taken", len(g.hosts))
	}
	return count, nil
}

func (g *group) Decrease(_ context.Context, ids []string) ([]string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	next := state{Taken: slices.Clone(g.state.Taken), Free: slices.Clone(g.state.Free)}
	for _, id := range ids {
		if i := slices.Index(next.Taken, id); i >= 0 {
			next.Taken = slices.Delete(next.Taken, i, i+1)
			next.Free = append(next.Free, id)
		}
	}
	if err := g.save(next); err != nil {
		return nil, err
	}
	return ids, nil
}

// save does not sync the directory: a host that a power cut makes free or taken again costs nothing.
func (g *group) save(next state) error {
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(g.path, data, 0o600); err != nil {
		return err
	}
	g.state = next
	return nil
}

func (g *group) ConnectInfo(_ context.Context, id string) (provider.ConnectInfo, error) {
	h, ok := g.hosts[id]
	if !ok {
		return provider.ConnectInfo{}, fmt.Errorf("%q is not among the hosts", id)
	}
	return h.connectInfo()
}

func (*group) Shutdown(context.Context) error { return nil }
