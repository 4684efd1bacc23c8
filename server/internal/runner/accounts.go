package runner

import (
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/nss"
)

// keepReadable lets a job read the results of another of its owner's, in a directory. That one may have run under the
// shared default account and this one under the owner's own uid, or the reverse.
func (l *launcher) keepReadable(spec *worker.Spec, id, dir string) error {
	p := l.config.Policy()
	private, err := p.EarlierPrivateUID(l.job.Owner)
	if err != nil || private == 0 || spec.RunAs != p.Host.RunAs || spec.Restore != (worker.ID{}) {
		return err
	}
	source, err := l.config.Jobs.Get(l.spec.SuppliersOf(id)[0])
	if err != nil || source.Owner != l.job.Owner {
		return err
	}
	account, err := nss.Lookup(spec.RunAs)
	if err != nil {
		return nil //nolint:nilerr // the worker refuses the job, and says why
	}
	shared := files.Owner{UID: account.UID, GID: account.GID}
	own := files.Owner{UID: private, GID: private}
	if spec.PrivateUID == 0 {
		return files.ChangeOwner(dir, own, shared)
	}
	return files.ChangeOwner(dir, shared, own)
}
