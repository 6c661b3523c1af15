# SPDX-License-Identifier: GPL-2.0
# Usage: awk -f declared.awk kvmpt_tracepoints.h KERNEL-HEADER...
# Writes the prototype that the kernel's headers give each of our tracepoints, as a C type.
# The headers cannot just be included: KVM's own needs its private ones.

FNR == NR {
	if (match($0, /X\([a-z_]+,/))
		wanted[++count] = substr($0, RSTART + 2, RLENGTH - 3)
	next
}

{
	sub(/\\$/, "")
	gsub(/[ \t]+/, " ")
	text = text $0
}

END {
	for (i = 1; i <= count; i++) {
		name = wanted[i]
		start = "(TRACE_EVENT\\(|DEFINE_EVENT\\([a-z_]+,) *" name
		if (name == "kvm_exit")
			start = "(" start "|TRACE_EVENT_KVM_EXIT\\(name\\) *TRACE_EVENT\\(name)"
		found = match(text, start ", *TP_PROTO\\([^)]*\\)")
		print "#define is_declared_" name, (found ? "true" : "false")
		if (!found) {
			print "typedef typeof(kvmpt_on_" name ") declared_" name ";"
			continue
		}
		arguments = substr(text, RSTART, RLENGTH)
		sub(/.*TP_PROTO\(/, "", arguments)
		print "typedef void declared_" name "(void *, " arguments ";"
	}
}
