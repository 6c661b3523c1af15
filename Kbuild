# SPDX-License-Identifier: GPL-2.0
obj-m := kvmpt.o
kvmpt-y := $(addprefix kmod/,main.o pause_probes.o pause.o restart.o pt_lookup.o record_probes.o \
	guest.o reader.o ring.o mapping.o netlink.o tracepoints.o prototypes.o)
ccflags-y := -I$(src)/include -I$(obj) -include $(src)/kmod/compat.h

# Distributions backport, so compat.h asks the headers, and not the version, for what has no macro.
kvmpt-have = $(shell grep -qsw $(1) $(srctree)/arch/x86/include/asm/$(2) && echo -DKVMPT_HAVE_$(1))
ccflags-y += $(call kvmpt-have,VCPU_EXREG_CR3,kvm_host.h) $(call kvmpt-have,rdmsrq_safe,msr.h)

# Only a whole source tree has the last of these.
kvmpt-declarations := $(wildcard $(addprefix $(srctree)/,include/trace/events/sched.h \
	include/trace/events/irq.h include/trace/events/kvm.h arch/x86/kvm/trace.h))

quiet_cmd_declared = GEN     $@
      cmd_declared = awk -f $(real-prereqs) >$@
$(obj)/declared.h: $(src)/kmod/declared.awk $(src)/include/kvmpt_tracepoints.h $(kvmpt-declarations) FORCE
	$(call if_changed,declared)
$(obj)/kmod/tracepoints.o: $(obj)/declared.h
targets += declared.h
