# What the scripts beside this one share: a Debian kernel in QEMU, which needs neither root nor KVM.
PATH=$PATH:/usr/sbin:/sbin
cache=${XDG_CACHE_HOME:-$HOME/.cache}/jobd-test
kernel_package=${JOBD_VM_KERNEL:-linux-image-6.12-cloud-amd64}
kernel=$cache/$kernel_package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fetch_kernel() {
	local apt=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o APT::Sandbox::User=root -qq) image
	mkdir -p "$work/lists/partial" "$work/cache"
	apt-get "${apt[@]}" update
	image=$(apt-cache "${apt[@]}" depends "$kernel_package" | awk '/Depends: linux-image/ { print $2; exit }')
	(cd "$work" && apt-get "${apt[@]}" download "$image")
	dpkg -x "$work"/linux-image*.deb "$work/kernel"
	depmod -b "$work/kernel" "${image#linux-image-}"
	mv "$work/kernel" "$kernel"
}

# add_modules NAME... puts them in the initramfs.
add_modules() {
	local module n=100
	mkdir -p "$work/initramfs/modules"
	for module in $(modprobe -d "$kernel" -S "$(ls "$kernel/lib/modules")" -a --show-depends "$@" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		n=$((n + 1)) # they load in this order
		xzcat -f "$module" >"$work/initramfs/modules/$n.ko"
	done
}

pack_initramfs() {
	(cd "$work/initramfs" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs.cpio"
}

# boot KERNEL_ARGUMENTS DISK... runs the machine until it ends, and fails unless it wrote "passed" to its second serial port.
boot() {
	local arguments=$1 disk drives=()
	for disk in "${@:2}"; do
		drives+=(-drive "file=$disk,format=raw,if=virtio,cache=unsafe")
	done
	# QEMU is slow at five-level paging, and at the bytewise copies that ERMS and FSRM invite.
	local cpu=max,-la57,-erms,-fsrm
	# The kernel skips hardening and self-tests. With norandmaps, QEMU can reuse its translation of a program at each exec.
	local faster="mitigations=off cryptomgr.notests init_on_alloc=0 norandmaps"
	# With a thread for each CPU, QEMU can run a breakpoint that the kernel has already patched away, and that is a panic.
	timeout --foreground 20m qemu-system-x86_64 -accel tcg,thread=single -M q35 -cpu "$cpu" -smp 2 -m 1536 -nodefaults -display none -nic none -no-reboot \
		-kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" "${drives[@]}" -serial stdio -serial "file:$work/result" \
		-append "console=ttyS0 quiet loglevel=2 panic=-1 tsc=reliable no_timer_check $faster $arguments" </dev/null | sed -u 's/\r$//'
	grep -q '^passed' "$work/result" || { echo "FAIL: the tests in the VM" >&2; exit 1; }
}

mkdir -p "$cache"
{ flock 9 && { [ -d "$kernel" ] || fetch_kernel; }; } 9>"$kernel.lock"
umask 022
