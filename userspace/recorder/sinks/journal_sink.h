// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "recorder/journal.h"
#include "recorder/sink.h"

namespace kvmpt {

// Keeps a Journal's time.
class JournalSink : public Sink {
public:
    explicit JournalSink(std::function<void(const JournalLine&)> write)
        : journal_(std::move(write)) {}

    void add(const CatchNews& news) { journal_.add(news, now_); }
    void start(u64 now) override { now_ = now; }
    void tick(u64 now, const OpenStalls&) override {
        now_ = now;
        if (timer_.fire(now)) journal_.tick(now);
    }
    void finish(u64 /*now*/) override { journal_.tick(forever); }

private:
    Journal journal_;
    Periodic timer_{250 * millisecond};
    u64 now_ = 0;
};

}  // namespace kvmpt
