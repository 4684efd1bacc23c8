package main

import jobv1 "github.com/jobd/jobd/gen/job/v1"

type secretFlags struct {
	Secret     []string `sep:"none" placeholder:"[VAR=]NAME" help:"Give it one of your secrets as a variable."`
	SecretFile []string `sep:"none" placeholder:"NAME" help:"Give it one as a file in memory, at $$JOB_SECRETS/NAME."`
}

func (f *secretFlags) apply(r *jobv1.RunJobRequest) {
	r.Secrets = f.Secret
	r.SecretFiles = f.SecretFile
}

type secretCommand struct{}

// describeSecrets adds the names of a job's secrets.
func describeSecrets(sheet, *jobv1.RunJobRequest) {}
