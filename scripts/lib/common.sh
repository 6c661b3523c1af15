# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
# Paths and helpers that every script shares.
set -euo pipefail

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$top/build
deps=$build/deps
debian_kernels=(6.1 6.12)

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

# Makes sure that a kernel for the emulated hosts, and our modules for it, are there.
prepare_kernel() {
	case $1 in
	6.1 | 6.12) [[ -e $deps/kernel-$1/complete && -e $deps/tools/complete ]] || "$top/scripts/setup" ;;
	debug) "$top/scripts/lib/debug-kernel" debug 6.12 ;;
	debug-6.1) "$top/scripts/lib/debug-kernel" debug-6.1 6.1 ;;
	*) die "unknown kernel '$1'; choose 6.1, 6.12, debug or debug-6.1" ;;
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
