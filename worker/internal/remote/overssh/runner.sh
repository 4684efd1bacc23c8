# Runs the job in the foreground, since a shell has its background commands ignore SIGINT. sshd has made
# it the leader of a process group. It is run with $dir, $workdir, $program, $search, $fed, $errors and $linger,
# and with the arguments for env as its own.
cd "$dir" || exit
mkdir runner.once 2>/dev/null || exit 0
exec </dev/null >/dev/null 2>&1 4>1 5>2
trap : HUP INT QUIT TERM
echo "runner $$" >orders

refuse() { : >"$dir/refused.$1"; exit; }

find_program() {
	case $program in
	*/*)
		[ -e "$program" ] || refuse missing
		[ -f "$program" ] && [ -x "$program" ] || refuse denied
		;;
	*)
		rest=$search:
		while [ -n "$rest" ]; do
			place=${rest%%:*} rest=${rest#*:}
			[ -f "${place:-.}/$program" ] && [ -x "${place:-.}/$program" ] && return
		done
		refuse unlisted
		;;
	esac
}

feed() {
	trap '' HUP INT QUIT TERM PIPE
	n=0
	while :; do
		until [ -e "sent.$n" ]; do sleep 0.05 || sleep 1; done
		[ -s "in.$n" ] || break
		cat "in.$n" || { : >deaf; break; }
		rm -f "in.$n" "sent.$n" "fed.$((n - 1))"
		: >"fed.$n"
		n=$((n + 1))
	done
}

# A shell gives 128 + N both for an exit with that code and for signal N, but speaks only of a signal.
run() (
	trap : HUP INT QUIT TERM
	exec 2>said
	(
		exec >&4 2>&"$errors" 4>&- 5>&-
		cd "$workdir" 2>/dev/null || refuse workdir
		find_program
		: >"$dir/begun"
		exec env "$@"
	)
	: >"exit.$?"
)

# Lists the processes of this group that have lost their parents, and all beneath them, as STATE PID TIME COMMAND.
leftovers() {
	ps -A -o pid= -o ppid= -o pgid= -o stat= -o time= -o comm= | awk -v runner=$$ '
		$4 !~ /^Z/ { parent[$1] = $2; group[$1] = $3; name = $0; sub(/^ *([^ ]+ +)([^ ]+ +)([^ ]+ +)([^ ]+ +)([^ ]+ +)(.*\/)?/, "", name)
			line[$1] = substr($4, 1, 1) " " $1 " " $5 " " name; order[++count] = $1 }
		END {
			for (i = 1; i <= count; i++) {
				ours = 0
				for (pid = order[i]; pid in parent && pid != runner && pid + 0 > 1; pid = parent[pid]) if (group[pid] == runner) ours = 1
				if (ours && pid != runner) print line[order[i]]
			}
		}'
}

# Waits for those, since a compressor behind a pipe must finish. They are at work while one runs or waits for a disk, or
# while the list changes. The wait ends after 8 looks without that, or after $linger looks in all, of a tenth of a second
# each. The last list stays in left.working or left.idle, for the keeper then kills them.
await_leftovers() {
	looks=0 quiet=0 before=
	while left=$(leftovers) && [ -n "$left" ]; do
		case "
$left" in
		*"
"[RDU]*) quiet=0 ;;
		"
$before") quiet=$((quiet + 1)) ;;
		*) quiet=0 ;;
		esac
		[ "$left" = "$before" ] || printf '%s\n' "$left" >left.working
		if [ "$quiet" -ge 8 ]; then
			mv left.working left.idle
			return
		fi
		[ "$looks" -lt "$linger" ] || return
		before=$left looks=$((looks + 1))
		sleep 0.1 || { sleep 1 && looks=$((looks + 9)); }
	done
	[ -z "$before" ] || rm -f left.working
}

if [ "$fed" = yes ]; then
	feed 4>&- 5>&- | {
		trap : HUP INT QUIT TERM
		run "$@"
		await_leftovers </dev/null
		echo ended >orders
	}
else
	run "$@"
	await_leftovers
	echo ended >orders
fi
