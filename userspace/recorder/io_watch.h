// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "detect/io/io_tracker.h"
#include "recorder/sink.h"
#include "sources/io/io_source.h"

namespace kvmpt {

// Takes the samples of the VMs' I/O to the sinks, as stalls and counts.
class IoWatch {
public:
    IoWatch(IoSource& source, u64 threshold, std::vector<Sink*> sinks)
        : source_(source),
          sinks_(std::move(sinks)),
          tracker_(threshold, IoSource::period_for(threshold), [this](const Stall& stall) {
              for (Sink* sink : sinks_) sink->on_stall(stall);
          }) {}

    void add(const Vm& vm) { source_.add(vm); }
    void poll() {
        for (const IoSample& sample : source_.sample(tracker_.suspects())) {
            tracker_.add(sample);
            for (const FailedRequest& failure : sample.failures)
                for (Sink* sink : sinks_) sink->on_failed_request(sample.pid, failure);
        }
        for (const UnseenIo& unseen : source_.take_unseen())
            for (Sink* sink : sinks_) sink->on_unseen_io(unseen);
    }
    void report_counts() {
        DiskRows rows = source_.take_counts();
        add_rows(rows, tracker_.oldest_requests());
        for (Sink* sink : sinks_) sink->on_disk_counts(rows);
    }
    void visit_open(const IoTracker::Take& visit) const { tracker_.visit_open(visit); }
    void finish() { tracker_.finish(); }

private:
    IoSource& source_;
    std::vector<Sink*> sinks_;
    IoTracker tracker_;
};

}  // namespace kvmpt
