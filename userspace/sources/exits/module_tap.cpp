// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/module_tap.h"

namespace kvmpt {

ModuleTap::ModuleTap(const kvmpt_settings& settings, u32 cpus) : file_(channel_.open(settings)) {
    if (file_)
        area_.emplace(settings, cpus, map_shared(file_.get(), kvmpt_area_size(&settings, cpus)),
                      map_rings(settings, cpus));
    else
        channel_.subscribe(settings.ring_slots, settings.options);
}

Mapping ModuleTap::map_rings(const kvmpt_settings& settings, u32 cpus) const {
    return map_shared(file_.get(), u64(cpus) * settings.ring_slots * sizeof(kvmpt_record),
                      kvmpt_area_size(&settings, cpus));
}

void ModuleTap::read(const std::function<void(const Batch&)>& take) {
    if (area_)
        area_->read(take);
    else
        channel_.read(take);
}

void ModuleTap::follow_hotplug() {
    if (area_) area_->replace_rings(map_rings(area_->settings(), area_->cpus()));
}

}  // namespace kvmpt
