// Package jobstate answers the questions about a job's status that jobc, flows and the Slurm commands all ask.
package jobstate

import jobv1 "github.com/jobd/jobd/gen/job/v1"

// HasEnded reports whether a status is final. It is false for nil.
func HasEnded(status *jobv1.JobStatus) bool {
	return status.GetState() == jobv1.JobState_JOB_STATE_STOPPED || status.GetState() == jobv1.JobState_JOB_STATE_FAILED
}
