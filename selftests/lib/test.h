/* SPDX-License-Identifier: GPL-2.0 */
// The kselftest harness, with a scene for each test.
#ifndef KVMPT_TEST_H
#define KVMPT_TEST_H

#include <kselftest_harness.h>

#include "scene.h"

FIXTURE(kvmpt) { struct scene scene; };

FIXTURE_SETUP(kvmpt) {
    if (access("/dev/kvm", W_OK) || access("/sys/module/kvmpt", F_OK))
        SKIP(return, "needs root, KVM and the kvmpt module");
    scene_open(&self->scene, _metadata->name);
}

FIXTURE_TEARDOWN(kvmpt) {
    if (!rig_present()) return;
    for (int setting = RIG_SET_SKID; setting <= RIG_SET_INTEL_VENDOR; setting++) rig(setting, 0);
    scene_keep(&self->scene);
}

#define SCENE(name) TEST_F_TIMEOUT(kvmpt, name, 900)
#define here (&self->scene)

#define NEEDS_PT() \
    if (!has_pt()) SKIP(return, "this host has no Intel PT")
// Also for what would disturb a real host's VMs.
#define NEEDS_RIG() \
    if (!rig_present()) SKIP(return, "needs the emulated host with its PT model")

#endif
