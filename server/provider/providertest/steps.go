package providertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/jobd/jobd/server/provider"
)

// refuseUnknownKey checks that Init refuses a key that the provider cannot know, and names that key.
func (k *kit) refuseUnknownKey(ctx context.Context) (err error) {
	const key = "no_such_key"
	s := k.settings
	config := map[string]json.RawMessage{}
	if len(s.Config) > 0 && (json.Unmarshal(s.Config, &config) != nil || config == nil) {
		return errors.New("the options' Config is not a JSON object")
	}
	config[key] = json.RawMessage("true")
	s.Config, err = json.Marshal(config)
	if err != nil {
		return err
	}
	group := k.open()
	_, err = group.Init(ctx, s)
	if err == nil {
		return errors.Join(errors.New("Init took a key that it cannot know"), group.Shutdown(ctx))
	}
	if !strings.Contains(err.Error(), key) {
		return fmt.Errorf("the error of Init does not name the key %s: %w", key, err)
	}
	return nil
}

// begin checks Init's answer, and that the group is empty.
func (k *kit) begin(ctx context.Context) error {
	err := k.init(ctx)
	if err != nil {
		return err
	}
	if k.info.Name == "" || k.info.MaxSize < 0 {
		return fmt.Errorf("Init returned %+v; it needs a name, and a MaxSize of 0 or more", k.info)
	}
	list, err := k.update(ctx)
	if err != nil {
		return err
	}
	if size(list) > 0 {
		return fmt.Errorf("the group must be empty, also after Init, but is %+v", list)
	}
	k.ours = true
	return nil
}

// grow asks twice, since Increase adds to what is on its way.
func (k *kit) grow(ctx context.Context) error {
	want := 3
	if k.info.MaxSize > 0 {
		want = min(want, k.info.MaxSize)
	}
	err := k.increase(ctx, 1)
	if err != nil {
		return err
	}
	if want > 1 {
		if err := k.increase(ctx, want-1); err != nil {
			return err
		}
	}
	if want == k.info.MaxSize {
		if accepted, _ := k.group.Increase(ctx, 1); accepted != 0 {
			return fmt.Errorf("Increase went beyond the MaxSize of %d", want)
		}
	}
	return nil
}

func (k *kit) adopt(ctx context.Context) error {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = k.group.Shutdown(ended) // which kills a program
	if err := k.init(ctx); err != nil {
		return err
	}
	return k.awaitRunning(ctx)
}

// connect asks for all at once, and beside Update.
func (k *kit) connect(ctx context.Context) error {
	infos := make([]provider.ConnectInfo, len(k.running))
	var calls errgroup.Group
	for i, id := range k.running {
		calls.Go(func() (err error) {
			for {
				infos[i], err = k.group.ConnectInfo(ctx, id)
				if err == nil {
					return checkConnectInfo(id, infos[i])
				}
				fmt.Fprintln(&k.said, err)
				if !k.pause(ctx) {
					return fmt.Errorf("ConnectInfo of %q keeps failing: %w", id, err)
				}
			}
		})
	}
	calls.Go(func() error { return k.awaitSame(ctx) })
	err := calls.Wait()
	for _, info := range infos {
		k.secrets = append(k.secrets, string(info.Password), string(info.Key))
	}
	return err
}

// checkConnectInfo checks that jobd could use what a provider says of an instance.
func checkConnectInfo(id string, info provider.ConnectInfo) error {
	if info.Address == "" {
		return fmt.Errorf("%q has no address", id)
	}
	if !slices.Contains([]string{"", provider.SSH, provider.WinRM, provider.WinRMHTTPS}, info.Protocol) {
		return fmt.Errorf("%q has the unknown protocol %q", id, info.Protocol)
	}
	_, err := ssh.ParsePrivateKey([]byte(info.Key))
	if err != nil && info.Key != "" {
		return fmt.Errorf("the key of %q cannot be used: %w", id, err)
	}
	for _, key := range info.HostKeys {
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil {
			return fmt.Errorf("a host key of %q is not as in an authorized_keys file: %w", id, err)
		}
	}
	return nil
}

// deleteOne takes neither the first nor the last, if it can, and asks again when that has gone.
func (k *kit) deleteOne(ctx context.Context) error {
	i := len(k.running) / 2
	id := k.running[i]
	k.running = slices.Delete(k.running, i, i+1)
	err := k.delete(ctx, id)
	if err != nil {
		return err
	}
	if err := k.delete(ctx, id); err != nil {
		return fmt.Errorf("when it was gone already: %w", err)
	}
	return nil
}

// deleteEarly does not wait for the instance to run.
func (k *kit) deleteEarly(ctx context.Context) error {
	if err := k.increase(ctx, 1); err != nil {
		return err
	}
	var id string
	err := k.await(ctx, "a new instance to be listed", func(list provider.Group) (bool, error) {
		for _, i := range list.Instances {
			if !slices.Contains(k.running, i.ID) {
				id = i.ID
			}
		}
		return id != "", k.checkSize(list)
	})
	if err != nil {
		return err
	}
	if err := k.checkNew(id); err != nil {
		return err
	}
	return k.delete(ctx, id)
}

func (k *kit) replace(ctx context.Context) error {
	if err := k.increase(ctx, 1); err != nil {
		return err
	}
	return k.awaitRunning(ctx)
}

func (k *kit) restart(ctx context.Context) error {
	err := k.group.Shutdown(ctx)
	if err != nil {
		return fmt.Errorf("Shutdown: %w", err)
	}
	if err := k.init(ctx); err != nil {
		return err
	}
	return k.awaitSame(ctx)
}

// end deletes whatever turns up, unless the group had instances at the start.
func (k *kit) end(ctx context.Context) (err error) {
	if k.group == nil {
		return nil
	}
	k.running = nil
	if k.ours {
		err = k.await(ctx, "the group to be empty", func(list provider.Group) (bool, error) {
			var ids []string
			for _, i := range list.Instances {
				if i.State != provider.Deleting {
					ids = append(ids, i.ID)
				}
			}
			if len(ids) == 0 {
				return size(list) == 0, nil
			}
			return false, k.decrease(ctx, ids...)
		})
	}
	return errors.Join(err, k.group.Shutdown(ctx))
}

// keepSecrets looks for each line, since the log escapes what is between them.
func (k *kit) keepSecrets(context.Context) error {
	said := k.said.String()
	for _, secret := range k.secrets {
		for line := range strings.Lines(secret) {
			line = strings.TrimSpace(line)
			if len(line) < 6 {
				continue // it could be there by chance
			}
			quoted, err := json.Marshal(line)
			if err != nil {
				return err
			}
			if strings.Contains(said, line) || strings.Contains(said, string(quoted[1:len(quoted)-1])) {
				return errors.New("a password or a key is in the log, a message or an error")
			}
		}
	}
	return nil
}
