// SPDX-License-Identifier: GPL-2.0
// kvmpt perf, as --help shows it. With arguments, main.cpp hands them to stock perf unparsed.
#include "base/error.h"
#include "cli/command.h"

namespace kvmpt {
namespace {

constexpr const char* example = "sudo kvmpt perf record -e intel_pt// -a -- sleep 1";

struct Perf : Command {
    Perf() : Command("perf", "Run stock perf with guests kept out of its trace") {}

    void declare(Options& options) override {
        options.footer(fmt::format("Example:\n  {}", example));
    }
    int run() override {
        throw Error("kvmpt perf takes perf's arguments\nFor example: {}", example);
    }
};

}  // namespace

std::unique_ptr<Command> perf_command() { return std::make_unique<Perf>(); }

}  // namespace kvmpt
