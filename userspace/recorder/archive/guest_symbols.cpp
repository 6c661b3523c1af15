// SPDX-License-Identifier: GPL-2.0
#include "recorder/archive/guest_symbols.h"

#include "base/terminal.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

constexpr size_t sightings_kept = 8192;

fs::path kallsyms_of(u32 pid) { return fmt::format("{}__{}/kallsyms", directory::kernel, pid); }

}  // namespace

GuestSymbols::GuestSymbols(const std::vector<std::string>& arguments) {
    std::set<std::string> vms;
    for (const std::string& argument : arguments)
        if (const std::string& vm = kernels_.emplace_back(argument).vm(); !vms.insert(vm).second)
            throw Error("--guest-kernel names VM {} twice\nGive one file for each VM.", vm);
}

void GuestSymbols::introduce(const Vm& vm, RecordingWriter& output, Disk& disk, u64 time) {
    const auto kernel =
        std::ranges::find_if(kernels_, [&](const GuestKernel& one) { return one.is_for(vm); });
    if (kernel == kernels_.end() || std::exchange(guests_[vm.pid].is_in_file, true)) return;
    guests_[vm.pid].kernel = &*kernel;
    // If the recorder dies and leaves no file, perf takes the reading machine's own.
    disk.write(kallsyms_of(vm.pid), "");
    const std::string name = fmt::format("[guest.kernel.kallsyms.{}]", vm.pid);
    const perfdata::CodeMapping everything{vm.pid,         0, page_size, -2 * page_size, 0,
                                           name + "_text", ""};
    output.add(draft(everything, PERF_RECORD_MISC_GUEST_KERNEL), {.time = time});
    if (const std::string id = kernel->build_id(); !id.empty())
        output.add(perfdata::BuildId{int(vm.pid), PERF_RECORD_MISC_GUEST_KERNEL, id, name});
}

void GuestSymbols::observe(const GuestState& state) {
    const auto guest = guests_.find(state.exit.pid);
    if (guest == guests_.end() || state.cpl != 0 || (state.exit.flags & flag_nested)) return;
    GuestKernel::Sightings& sightings = guest->second.sightings;
    sightings.try_emplace(state.rip, Reason::of(state.exit));
    if (sightings.size() > sightings_kept)
        sightings.erase(sightings.begin());  // firmware goes first
}

void GuestSymbols::save(Disk& disk, ImageSaver& images, bool is_last) {
    for (auto& [pid, guest] : guests_) {
        if (!std::exchange(guest.is_in_file, false)) continue;
        const std::optional<u64> slide = guest.kernel->find_slide(guest.sightings);
        if (slide)
            disk.write(kallsyms_of(pid), guest.kernel->kallsyms(*slide));
        else
            notice(
                "{} does not match the kernel of VM {}, whose addresses stay without names\n"
                "Give the output of sudo cat /proc/kallsyms in that guest, from this boot.",
                guest.kernel->path(), pid);
        images.adopt(guest.kernel->build_id(), kallsyms_of(pid));
    }
    for (const GuestKernel& kernel : kernels_)
        if (is_last && std::ranges::none_of(guests_, [&](const auto& guest) {
                return guest.second.kernel == &kernel;
            }))
            notice("no recorded VM has the pid or name '{}', so {} was not used", kernel.vm(),
                   kernel.path());
}

}  // namespace kvmpt
