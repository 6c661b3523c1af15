/* SPDX-License-Identifier: GPL-2.0 */
/* A 64 KiB firmware image, which a PC has just below 4 GiB. */
OUTPUT_FORMAT(binary)
SECTIONS {
	.text 0xffff0000 : { *(.start) *(.text*) *(.rodata*) }
	.reset 0xfffffff0 : { *(.reset) }
	/DISCARD/ : { *(*) }
}
