package admission

import (
	"context"
	"fmt"

	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
)

// checkInputs returns the size of the inputs that a job has been given. It refuses those that are past the job's disk
// limit, or past what its owner has left.
func (s *Service) checkInputs(ctx context.Context, owner policy.User, spec job.Spec) (bytes int64, _ error) {
	err := s.config.Storage.Inputs.Read(ctx, spec.ID, func(dir string) (err error) {
		bytes, err = files.SizeOf(dir)
		return err
	})
	if err != nil {
		return 0, err
	}
	if err := checkDiskLimit(spec, bytes); err != nil {
		return 0, err
	}
	return bytes, s.checkTotalDisk(owner, bytes)
}

// checkTotalDisk refuses new inputs that are past what their owner has left.
func (s *Service) checkTotalDisk(owner policy.User, bytes int64) error {
	total := owner.GetPolicy().GetTotalDiskBytes()
	if total == 0 {
		return nil
	}
	kept, err := s.config.Disks.Kept(owner.GetName())
	if err == nil && kept+bytes > total {
		err = fmt.Errorf("%w: its inputs take %s, and your jobs keep %s of your total_disk of %s; jobc list shows their sizes, and jobc rm makes room",
			files.ErrLimit, formatSize(bytes), formatSize(kept), formatSize(total))
	}
	return err
}

// checkDiskLimit refuses a job whose inputs alone are past its disk limit.
func checkDiskLimit(spec job.Spec, inputBytes int64) error {
	limit := spec.Request.GetLimits().GetDiskBytes()
	if limit > 0 && inputBytes > limit {
		return fmt.Errorf("%w: its inputs take %s, and its disk limit is %s; --disk raises that",
			ErrNeverFits, formatSize(inputBytes), formatSize(limit))
	}
	return nil
}
