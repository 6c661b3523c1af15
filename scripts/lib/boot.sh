# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154
# What the QEMU and Bochs hosts share: staging an initramfs, and judging the kernel's log.

# level=21 makes room for the PT leaves. With a thread per CPU, QEMU 7.2 can run stale code after
# the kernel patches its text.
qemu=("$deps/emulator/usr/bin/qemu-system-x86_64" -accel 'tcg,thread=single' -cpu 'EPYC,+svm,+npt,level=21' -m 4G -nodefaults
	-display none -no-reboot -plugin "$build/dev/selftests/libqemu_mends.so")
pt_model=$build/dev/selftests/libpt_model.so
kernel_parameters='console=ttyS0,115200 loglevel=5 panic=-1 tsc=reliable no_timer_check cryptomgr.notests'
# QEMU's TSC is this machine's. Calibrating it in the VM fails when the machine is busy.
tsc_khz=$(awk '$1 == "bogomips" { printf "%d", $3 * 500; exit }' /proc/cpuinfo)

stage_busybox() { # TREE
	mkdir -p "$1"/{busybox,dev,proc,sys,tmp,root,run,lib,modules}
	cp /bin/busybox "$1/busybox/"
	/bin/busybox --list | grep -vx busybox | (cd "$1/busybox" && xargs -n1 ln busybox)
	chmod 1777 "$1/tmp"
}

stage_modules() { # TREE KERNEL-ROOT MODULE...: with their dependencies, listed in /modules/order
	local module
	/sbin/modprobe -d "$2" -S "$(<"$2/release")" --show-depends -a "${@:3}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
		xzcat -f "$module" >"$1/modules/$(basename "$module" .xz)"
		basename "$module" .xz
	done >"$1/modules/order"
}

pack_initramfs() { (cd "$1" && find . | cpio -o -H newc -R 0:0 --quiet); }

# Ends the script with the job's status. Silence and kernel warnings are failures.
finish() { # CONSOLE-LOG STATUS
	local trouble='\] WARNING:|BUG:|Oops|Call Trace|Kernel panic|UBSAN:|unreferenced object|INFO: .*(rcu|task|lock)|NMI received for unknown'
	if grep -aqE "$trouble" "$1"; then
		grep -aE -m1 -B3 -A70 "$trouble" "$1" >&2
		die "the emulated host's kernel reported a problem"
	fi
	if [[ -z $2 ]]; then
		tail -n 30 "$1" >&2
		die "the emulated host stopped or timed out before the command ended"
	fi
	exit "$2"
}
