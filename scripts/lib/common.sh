# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
# Paths and helpers that every script shares.
set -euo pipefail

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$top/build
deps=$build/deps
tested_kernels=(6.1 6.12 newest)
# Debian 12 and 13 both have this release, so the code is formatted alike on both.
llvm=19
# They both have this one too. It leaves the system's headers out, and so takes a third of the time.
tidy=clang-tidy-22

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 2
}

# Runs a command and shows its output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1) || {
		printf '%s\n' "$output" >&2
		die "failed: $*"
	}
}

# Kbuild for an unpacked kernel, with that kernel's own compiler if it brought one.
kbuild() { # KERNEL-ROOT MODULE-DIRECTORY MAKE-ARGUMENT...
	PATH=$1/usr/bin:$PATH make -j"$(nproc)" -C "$1/headers" M="$2" "${@:3}"
}

# Kbuild writes beside the sources, so it gets a tree of links.
link_module_sources() { # DIRECTORY
	mkdir -p "$1"
	find "$1" -xtype l -delete
	cp -rsf "$top"/{Kbuild,kmod,include} "$1"
}

# Makes sure that a kernel for the emulated hosts, and our modules for it, are there.
prepare_kernel() {
	case $1 in
	debug) "$top/scripts/lib/debug-kernel" debug 6.12 ;;
	debug-6.1 | debug-newest) "$top/scripts/lib/debug-kernel" "$1" "${1#debug-}" ;;
	6.1 | 6.12 | newest | 6.1-rt | 6.12-rt | newest-rt | bookworm* | trixie* | forky | sid)
		[[ -e $deps/kernel-$1/complete ]] || "$top/scripts/setup" rig "kernel-$1"
		;;
	*) die "unknown kernel '$1'; scripts/vm --help lists them" ;;
	esac
	"$top/scripts/lib/build-modules" "$1"
}

# Symbols for the Linux guest, from another boot of its kernel, so that KASLR has moved them.
prepare_linux_guest() {
	local symbols=$deps/kernel-6.1/kallsyms
	[[ ! -s $symbols ]] || return 0
	"$top/scripts/vm" --kernel 6.1 --no-pt -- cat /proc/kallsyms >"$symbols.new"
	mv "$symbols.new" "$symbols"
}
