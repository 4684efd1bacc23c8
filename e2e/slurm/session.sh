# These wait for what a test's next line depends on.

# patiently COMMAND... repeats a command until it succeeds, for up to two minutes.
patiently() {
	local deadline=$((SECONDS + 120))
	until "$@"; do
		((SECONDS < deadline)) || { echo "gave up on: $*" && return 1; }
		sleep 0.05
	done
}

# reached ID STATE waits until sacct gives a job that state. Slurm stores a job's step apart, so it waits for that too.
reached() { patiently has_state "$@"; }

has_state() {
	sacct -XnP -o State -j "$1" | grep -q "^$2" && { [ "$2" = RUNNING ] || ! sacct -nP -o State -j "$1" | grep -q RUNNING; }
}

# waits ID REASON waits until squeue gives a job that reason.
waits() { patiently has_reason "$@"; }

has_reason() { [ "$(squeue -h -o %r -j "$1")" = "$2" ]; }

appears() { patiently test -e "$1"; }
