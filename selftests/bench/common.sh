# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
# What the scripts that count instructions on the emulated host share. It unloads the module.
set -euo pipefail
cd /tmp
# The project's files are slow to reach from here, and the guests would run on meanwhile.
for program in kvmpt test-vmm rig-ask with-events; do cp "$(command -v "$program")" .; done
PATH=/tmp:$PATH

# Usage: counted N COMMAND...: prints the instructions of the whole host, divided by N.
cat >counted <<'END'
#!/busybox/sh
count=$1
shift
before=$(rig-ask instructions)
"$@" >/dev/null
echo $((($(rig-ask instructions) - before) / count))
END
chmod +x counted

perf=(perf record -o perf.data -q -B -N --no-bpf-event -m '4096,256' -e kvm:kvm_entry -e kvm:kvm_exit)

measure() { # NAME COMMAND...
	local value
	value=$("${@:2}" 2>log) || { cat log >&2 && exit 1; }
	# A recorder that drops records, or takes no stacks, would seem cheap.
	! grep -q 'Lost\|no stacks' log || { cat log >&2 && exit 1; }
	echo "$1 $value"
}

# Returns once it is recording, with its pid in $recorder.
start_recorder() { # OPTION...
	# Or the last one's line would be taken for its own.
	rm -f log
	kvmpt record "$@" 2>log &
	recorder=$!
	until grep -qs 'recording exits' log; do sleep 0.1; done
}

# In a second, as the median of three.
own_instructions() { # PID
	local before
	# Thread by thread, since one may end at any time.
	so_far() { grep -sH . /proc/"$1"/task/*/schedstat || true; }
	for _ in 1 2 3; do
		before=$(so_far "$1")
		sleep 1
		awk -F'[: ]' 'NR == FNR { was[$1] = $2; next } { sum += $2 - was[$1] } END { printf "%.0f\n", sum }' \
			<(echo "$before") <(so_far "$1")
	done | sort -n | sed -n 2p
}

# perf would list every module's file, which is slow here.
[[ ! -d /lib/modules ]] || mount -t tmpfs none /lib/modules/
rmmod kvmpt
# The kernel's work from its start must not count as the first guest's.
sleep 10
test-vmm -rounds 20000 >/dev/null
