# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For tests that are shell functions.

# Prints a line of TAP. The command stops at its first failure, and its output is in NAME.log.
check() { # NAME COMMAND...
	local status
	set +e
	(set -ex && "${@:2}") >"$1.log" 2>&1
	status=$?
	set -e
	((status == 0)) || { tail -n 40 "$1.log" | sed 's/^/# /' && printf 'not '; }
	echo "ok - $1"
}
