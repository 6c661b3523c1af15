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
    const char* asked = count == 2 && rig_present() ? words[1] : "";

    if (strcmp(asked, "instructions") == 0)
        return printf("%lu\n", rig_total(RIG_TRACED_INSTRUCTIONS) +
                                   rig_total(RIG_UNTRACED_KERNEL_INSTRUCTIONS) +
                                   rig_total(RIG_UNTRACED_USER_INSTRUCTIONS)) < 0;
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        if (names[i] && strcmp(names[i], asked) == 0) return printf("%lu\n", rig_total(i)) < 0;
    errx(2,
         "on the emulated host: rig-ask "
         "entries|traced-entries|instructions|msr-reads|msr-writes|be-intel");
}
