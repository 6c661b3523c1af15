# SPDX-License-Identifier: GPL-2.0
obj-m := kvmpt.o
kvmpt-y := $(addprefix kmod/,main.o probes.o pause.o pt_lookup.o guest.o ring.o netlink.o)
ccflags-y := -I$(src)/include -include $(src)/kmod/compat.h
