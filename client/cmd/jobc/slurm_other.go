//go:build !linux

package main

import "errors"

var errSlurmNeedsLinux = errors.New("the Slurm commands run only on Linux, beside the directories that their jobs use")

func runAsSlurm() {}

func (*slurmInstallCommand) Run() error { return errSlurmNeedsLinux }
func (*slurmLaunchCommand) Run() error  { return errSlurmNeedsLinux }
