# SPDX-License-Identifier: GPL-2.0
obj-m := kvmpt.o
kvmpt-y := $(addprefix kmod/,main.o probes.o pause.o pt_lookup.o guest.o ring.o netlink.o)
ccflags-y := -I$(src)/include -include $(src)/kmod/compat.h

# The module relies on the inner workings of perf and KVM, which were checked in these two.
ifeq ($(filter 6.1 6.12,$(VERSION).$(PATCHLEVEL)),)
$(error kvmpt supports Linux 6.1 and 6.12, not $(VERSION).$(PATCHLEVEL); build it for one of those)
endif
