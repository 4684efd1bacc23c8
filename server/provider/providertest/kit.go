package providertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/provider"
)

// kit is a group, and what it should hold.
type kit struct {
	open     func() provider.InstanceGroup
	settings provider.Settings
	poll     time.Duration

	group   provider.InstanceGroup
	info    provider.Info
	ours    bool            // it was empty at the start
	size    int             // accepted, less deleted
	running []string        // these must stay so
	seen    map[string]bool // every id so far
	secrets []string
	said    transcript
}

func (k *kit) init(ctx context.Context) (err error) {
	k.group = k.open()
	k.info, err = k.group.Init(ctx, k.settings)
	if err != nil {
		return fmt.Errorf("Init: %w", err)
	}
	return nil
}

func size(list provider.Group) int { return len(list.Instances) + list.Pending }

// update checks what holds of every list.
func (k *kit) update(ctx context.Context) (provider.Group, error) {
	list, err := k.group.Update(ctx)
	if err != nil {
		return list, fmt.Errorf("Update: %w", err)
	}
	if list.Pending < 0 {
		return list, fmt.Errorf("Update counts %d as pending", list.Pending)
	}
	states := map[string]provider.State{}
	for _, i := range list.Instances {
		fmt.Fprintln(&k.said, i.ID, i.Message)
		if i.ID == "" || len(i.ID) > 256 || i.State < provider.Creating || i.State > provider.Failed {
			return list, fmt.Errorf("Update lists %+v; it needs an id of 1 to 256 bytes, and a state", i)
		}
		if states[i.ID] != 0 {
			return list, fmt.Errorf("Update lists %q twice", i.ID)
		}
		states[i.ID] = i.State
	}
	for _, id := range k.running {
		if states[id] != provider.Running {
			return list, fmt.Errorf("%q was not to be deleted, but no longer runs: %+v", id, list)
		}
	}
	return list, nil
}

func (k *kit) checkSize(list provider.Group) error {
	if size(list) != k.size {
		return fmt.Errorf("Update counts %d, not the %d that were accepted: %+v", size(list), k.size, list)
	}
	return nil
}

func (k *kit) checkNew(id string) error {
	if k.seen[id] && !k.info.Reused {
		return fmt.Errorf("the id %q was given again, but Info.Reused is false", id)
	}
	k.seen[id] = true
	return nil
}

func (k *kit) pause(ctx context.Context) bool {
	select {
	case <-time.After(k.poll):
		return true
	case <-ctx.Done():
		return false
	}
}

func (k *kit) await(ctx context.Context, what string, done func(provider.Group) (bool, error)) error {
	for {
		list, err := k.update(ctx)
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		ok, err := done(list)
		if ok || err != nil {
			return err
		}
		if !k.pause(ctx) {
			return fmt.Errorf("gave up waiting for %s: %+v", what, list)
		}
	}
}

// awaitSame checks one list.
func (k *kit) awaitSame(ctx context.Context) error {
	return k.await(ctx, "a list", func(list provider.Group) (bool, error) { return true, k.checkSize(list) })
}

// awaitRunning waits until as many instances are running as were asked for. One that fails is an error.
func (k *kit) awaitRunning(ctx context.Context) error {
	return k.await(ctx, "all to run", func(list provider.Group) (bool, error) {
		for _, i := range list.Instances {
			if i.State == provider.Failed {
				return false, fmt.Errorf("%q failed: %s", i.ID, i.Message)
			}
			if i.State == provider.Running && !slices.Contains(k.running, i.ID) {
				if err := k.checkNew(i.ID); err != nil {
					return false, err
				}
				k.running = append(k.running, i.ID)
			}
		}
		return len(k.running) == k.size, k.checkSize(list)
	})
}

func (k *kit) increase(ctx context.Context, n int) error {
	accepted, err := k.group.Increase(ctx, n)
	if err != nil {
		return fmt.Errorf("Increase: %w", err)
	}
	if accepted != n {
		return fmt.Errorf("Increase accepted %d of %d", accepted, n)
	}
	k.size += n
	return k.awaitSame(ctx)
}

func (k *kit) decrease(ctx context.Context, ids ...string) error {
	accepted, err := k.group.Decrease(ctx, slices.Clone(ids))
	if err != nil {
		return fmt.Errorf("Decrease: %w", err)
	}
	if !slices.Equal(slices.Sorted(slices.Values(accepted)), slices.Sorted(slices.Values(ids))) {
		return fmt.Errorf("Decrease accepted %q of %q", accepted, ids)
	}
	return nil
}

// delete waits until only the running ones are left, which also shows that nothing takes its place.
func (k *kit) delete(ctx context.Context, id string) error {
	if err := k.decrease(ctx, id); err != nil {
		return err
	}
	k.size = len(k.running)
	return k.await(ctx, fmt.Sprintf("%q to go, and nothing to replace it", id), func(list provider.Group) (bool, error) {
		return size(list) == k.size, nil
	})
}

// transcript is what jobd would have logged or shown.
type transcript struct {
	mu   sync.Mutex // guards text
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
