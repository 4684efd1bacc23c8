// Package container has the runtimes that run a job from an image: [Runc] and [GVisor].
//
// Both start an OCI container whose pid 1 is a copy of jobd-shim. That starts the job as the image's
// user, in a user namespace where that user is the job's account on the host, and tells exactly how it ended. The attempt's shim stays outside,
// with the container's mounts in a namespace of its own, so that they go when it does.
package container
