// SPDX-License-Identifier: GPL-2.0
// rig-ask: the PT model's counters and one of its settings, for scripts on the emulated host.
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "rig.h"

int main(int count, char** words) {
    static const char* const names[] = {[RIG_ENTRIES] = "entries",
                                        [RIG_TRACED_ENTRIES] = "traced-entries",
                                        [RIG_MSR_READS] = "msr-reads",
                                        [RIG_MSR_WRITES] = "msr-writes",
                                        [RIG_SET_INTEL_VENDOR] = "be-intel"};

    for (size_t i = 0; count == 2 && rig_present() && i < sizeof(names) / sizeof(names[0]); i++)
        if (names[i] && strcmp(names[i], words[1]) == 0) return printf("%lu\n", rig_total(i)) < 0;
    errx(2, "on the emulated host: rig-ask entries|traced-entries|msr-reads|msr-writes|be-intel");
}
