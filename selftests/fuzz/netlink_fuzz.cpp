// SPDX-License-Identifier: GPL-2.0
// Any bytes as a message from the module.
#include "base/error.h"
#include "detect/exit_tracker.h"
#include "model/event_queue.h"
#include "sources/exits/record_translator.h"

using namespace kvmpt;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
    struct : EventListener {
        void on_events(std::span<const Event> events) override {
            for (const Event& event : events) timeline.add(event);
        }
        EventQueue timeline;
    } listener;
    Losses losses;
    RecordTranslator translator(listener, losses, [](u32 pid, u32) { return pid; }, {});
    try {
        translator.translate(parse_batch({data, size}));
        translator.end_dump();
    } catch (const Error&) {
        return 0;
    }
    ExitTracker tracker([](const Exit&) {}, [](const Stall&) {});
    u64 latest = 0;
    listener.timeline.release(forever, [&](std::span<const Event> events) {
        for (const Event& event : events) {
            tracker.add(event);
            latest = std::max(latest, event.time);
        }
    });
    tracker.finish(latest);
    return 0;
}
