package policy

import (
	"cmp"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Permission is a kind of call that a role may make.
type Permission string

// The permissions.
const (
	Start       Permission = "job:start"
	Stop        Permission = "job:stop" // and remove
	Query       Permission = "job:query"
	Stream      Permission = "job:stream"
	Consume     Permission = "job:consume" // it comes with an entry's consume, whatever the role
	ManageUsers Permission = "user:manage"
	ManagePools Permission = "pool:manage"
	ManageNodes Permission = "node:manage"
)

var roles = map[jobv1.Role][]Permission{
	jobv1.Role_ROLE_ADMIN:    {Start, Stop, Query, Stream, ManageUsers, ManagePools, ManageNodes},
	jobv1.Role_ROLE_OPERATOR: {Start, Stop, Query, Stream},
	jobv1.Role_ROLE_VIEWER:   {Query, Stream},
}

// User is someone whom the server knows.
type User struct {
	*jobv1.User
	// Account is set for a caller on the socket. It is the Unix account that the kernel has vouched for.
	Account string
}

// Require returns an [ErrDenied] unless the user has a permission.
func (u User) Require(p Permission) error {
	has := slices.Contains(u.GetPermissions(), string(p))
	if !has && p == Consume {
		return Denied("%q lacks the permission %s; an admin grants it with consume", u.GetName(), p)
	}
	if !has {
		return Denied("%q has the role %s, which lacks the permission %s", u.GetName(), enumWord(u.GetPolicy().GetRole()), p)
	}
	return nil
}

// IsAdmin reports whether the user may do everything.
func (u User) IsAdmin() bool { return u.GetPolicy().GetRole() == jobv1.Role_ROLE_ADMIN }

// Share returns the user's weight where users compete.
func (u User) Share() float64 { return cmp.Or(u.GetPolicy().GetShare(), 1) }

// PriorityCrosses reports whether the priorities of the user's jobs count against other users' jobs too.
func (u User) PriorityCrosses() bool { return u.IsAdmin() || u.GetPolicy().MaxPriority != nil }

// Consumes reports whether the user may read and finish the jobs of an external pool.
func (u User) Consumes(pool string) bool {
	listed := u.GetPolicy().GetConsume()
	return slices.Contains(listed, pool) || (len(listed) == 0 && u.IsAdmin())
}

// Reach returns the one owner whose jobs exist for the user, or "" if everyone's do.
func (u User) Reach() string {
	if u.GetPolicy().GetScope() == jobv1.Scope_SCOPE_ALL {
		return ""
	}
	return u.GetName()
}

// Redact removes from a job what the user may not see of it.
func (u User) Redact(job *jobv1.Job) {
	if u.SeesVariablesOf(job.GetOwner()) {
		return
	}
	for name := range job.GetRequest().GetEnv() {
		job.Request.Env[name] = ""
		job.EnvHidden = true
	}
}

// CheckReadsPrivate refuses a user who may not read the output, trace, files or inputs of an owner's private jobs.
func (u User) CheckReadsPrivate(owner string) error {
	if u.SeesVariablesOf(owner) {
		return nil
	}
	return Denied("the job is private, as one with secrets is, so only its owner and admins may read its output, trace and files")
}

// SeesVariablesOf reports whether the user may see the values of the variables of an owner's jobs, and so what may repeat them.
func (u User) SeesVariablesOf(owner string) bool {
	return u.IsAdmin() || owner == u.GetName()
}
