/* SPDX-License-Identifier: GPL-2.0 */
// The kselftest harness, with a scene for each test.
#ifndef KVMPT_TEST_H
#define KVMPT_TEST_H

#include <kselftest_harness.h>

#include "scene.h"

#define DEFINE_FIXTURE(fixture)                                            \
    FIXTURE(fixture) { struct scene scene; };                              \
    FIXTURE_SETUP(fixture) {                                               \
        if (access("/dev/kvm", W_OK) || access("/sys/module/kvmpt", F_OK)) \
            SKIP(return, "needs root, KVM and the kvmpt module");          \
        scene_open(&self->scene, _metadata->name);                         \
    }                                                                      \
    FIXTURE_TEARDOWN(fixture) { leave_rig_as_found(&self->scene); }

static void leave_rig_as_found(struct scene* scene) {
    if (rig_present())
        for (int setting = RIG_SET_SKID; setting <= RIG_SET_INTEL_VENDOR; setting++)
            rig(setting, 0);
    if (is_emulated()) scene_keep(scene);
}

// A program has one of the two, or both.
#pragma GCC diagnostic ignored "-Wunused-function"
DEFINE_FIXTURE(kvmpt)
DEFINE_FIXTURE(once)

#define SCENE(name) TEST_F_TIMEOUT(kvmpt, name, 900)
// For what is the same on every kernel. scripts/test runs it on one, and gives the others -F once.
#define ONCE(name) TEST_F_TIMEOUT(once, name, 900)
#define here (&self->scene)

#define NEEDS_PT() \
    if (!has_pt()) SKIP(return, "this host has no Intel PT")
// Also for what would disturb a real host's VMs.
#define NEEDS_RIG() \
    if (!rig_present()) SKIP(return, "needs the emulated host with its PT model")

#endif
