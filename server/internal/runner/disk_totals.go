package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
)

// totalsPeriod is how soon the worker hears that a user has more or less left of their total_disk.
const totalsPeriod = time.Second

// diskTotals tells the worker how much each user's running jobs may keep on this node: their total_disk, less what
// their other jobs keep here and elsewhere.
type diskTotals struct {
	config *Config

	mu   sync.Mutex // guards left, and keeps the calls to the worker in order
	left map[string]int64
}

// update reads what a user has left, if they have a total.
func (d *diskTotals) update(user policy.User) error {
	name := user.GetName()
	total := user.GetPolicy().GetTotalDiskBytes()
	if total == 0 {
		d.change(func() { delete(d.left, name) })
		return nil
	}
	kept, keptErr := d.config.Disks.Kept(name)
	elsewhere, elsewhereErr := d.config.Disks.RunningElsewhere(name)
	if err := errors.Join(keptErr, elsewhereErr); err != nil {
		return err
	}
	d.change(func() { d.left[name] = total - kept - elsewhere })
	return nil
}

func (d *diskTotals) change(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.config.Worker.LimitDisk(d.left)
}

// keepCurrent updates the users who have running jobs, until ctx ends.
func (d *diskTotals) keepCurrent(ctx context.Context) {
	ticks := time.Tick(totalsPeriod)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		for name := range d.config.Worker.DiskByGroup() {
			user, err := d.config.Policy().Find(name)
			if err == nil {
				err = d.update(user)
			}
			if !errors.Is(err, policy.ErrDenied) { // a user who has gone keeps their last limit
				store.LogFailure(d.config.Logger, "apply a user's total_disk", err)
			}
		}
	}
}
