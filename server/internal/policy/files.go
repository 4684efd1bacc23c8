package policy

import jobv1 "github.com/jobd/jobd/gen/job/v1"

// heldToSystemBy names what lets the job see only the system's files, or is empty if nothing does.
func (c sandboxCheck) heldToSystemBy() string {
	switch jobv1.Files_FILES_SYSTEM {
	case c.user.GetPolicy().GetFiles():
		return "your entry"
	case c.pool.Files.Value:
		return "the pool " + c.request.GetPool()
	}
	return ""
}

// files gives a request the view that its owner's entry or its pool holds it to, and refuses one that asks for more.
func (c sandboxCheck) files() error {
	r := c.request
	if jobv1.Files_name[int32(r.GetFiles())] == "" {
		return Invalid("files is neither host nor system")
	}
	holder := c.heldToSystemBy()
	if holder == "" {
		return nil
	}
	if r.GetFiles() == jobv1.Files_FILES_HOST || r.GetHere() != nil || r.GetTmp() == jobv1.Tmp_TMP_HOST {
		return Denied("%s has files = \"system\", so the job cannot have --files host, --tmp host or --here", holder)
	}
	r.Files = jobv1.Files_FILES_SYSTEM
	return nil
}
