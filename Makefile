# SPDX-License-Identifier: GPL-2.0
# Builds the kernel module. CMake builds the program.
KDIR ?= /lib/modules/$(shell uname -r)/build

modules modules_install:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

# Kbuild's own "clean" would also sweep through build/.
clean:
	rm -f declared.h *.ko *.o *.mod *.mod.c .*.cmd .*.o Module.symvers modules.order kmod/*.o kmod/.*.cmd

.PHONY: modules modules_install clean
