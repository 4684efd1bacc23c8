# Stays with a job's directory for its whole life, in a session apart from the job's. It spools the
# output, and is the only one to send signals. It is run with $dir and $lost_after, in seconds.
cd "$dir" || exit
mkdir keeper.once 2>/dev/null || { echo kept; exit; }
mkfifo 1 2 orders || exit
exec 3>&1 </dev/null >/dev/null 2>&1
trap '' HUP

nap() { sleep 0.05 || sleep 1; }

# A plain file would be truncated by a job that opens /dev/stdout, and would grow without bound.
spool() {
	n=0 size=0
	while :; do
		dd bs=65536 count=256 >>"$1.$n" || { : >torn; cat >/dev/null; }
		before=$size size=$(($(wc -c <"$1.$n")))
		[ "$size" -gt "$before" ] || break
		if [ "$size" -ge 4194304 ]; then
			n=$((n + 1)) size=0
			: >"$1.$n"
			while [ -e "$1.$((n - 2))" ]; do nap; done
		fi
	done
	: >"$1.end"
}

# Adds to $groups those of all their members' descendants.
widen() {
	wider=$(ps -A -o pid= -o ppid= -o pgid= | awk -v known="$groups" '
		BEGIN { for (i = split(known, list); i > 0; i--) ours[list[i]] = 1 }
		{ parent[$1] = $2; group[$1] = $3 }
		END {
			do {
				grew = 0
				for (pid in parent) if (!(group[pid] in ours) && parent[pid] in group && group[parent[pid]] in ours) grew = ours[group[pid]] = 1
			} while (grew)
			for (found in ours) if (found + 0 > 1) printf "%s ", found
		}') && groups=$wider
}

# Drops the groups that are gone, whose numbers others may get.
signal() {
	left=
	for group in $groups; do kill "-$1" "-$group" && left="$left $group"; done
	groups=$left
}

sweep() {
	[ -z "$groups" ] || widen
	signal KILL
	groups= runner=
	: >swept
}

quit() {
	sweep
	cd / && { rm -rf "$dir" || { chmod -R u+rwx "$dir"; rm -rf "$dir"; }; }
	kill -KILL 0
}

spool 1 3>&- <1 &
spool 2 3>&- <2 &
while echo tick; do sleep 1; done 3>&- >orders &
exec <orders
echo kept >&3
exec 3>&-

groups= runner= silent=0
while read -r order argument; do
	case $order in
	runner) groups=$argument runner=$argument ;;
	terminate) widen; signal TERM; signal CONT ;;
	kill) : >killed; sweep ;;
	ended) sweep ;;
	quit) break ;;
	tick)
		signal 0
		[ -z "$runner" ] || kill -0 "$runner" || sweep
		# Whoever follows the job removes each pulse.
		if [ -e pulse ] || ! touch pulse; then silent=$((silent + 1)); else silent=0; fi
		[ "$silent" -le "$lost_after" ] || break
		;;
	esac
done
quit
