// Package container has the runtimes that run a job from an image: [Runc] and [GVisor].
//
// Both start an OCI container whose pid 1 is a copy of jobd-shim. That starts the job as the process
// runtime would, without privilege, and tells exactly how it ended. The attempt's shim stays outside,
// with the container's mounts in a namespace of its own, so that they go when it does.
package container
