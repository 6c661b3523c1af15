// SPDX-License-Identifier: GPL-2.0
#include <gmock/gmock.h>

#include "../tools/flows/steps.h"

namespace kvmpt::flows {
namespace {

// On a Skylake, the way around an erratum would hide the fault that is tested here.
constexpr const char* sapphire_rapids = "GenuineIntel,6,143,8";

// The trace of code that calls itself through a register.
class SelfCalls {
public:
    // A CPU may begin with a PSB or without, as it likes.
    void resume(u64 mtc, bool with_psb) {
        if (with_psb) emit(ppt_psb);
        emit(ppt_tsc, {.tsc = {mtc * ticks_per_mtc}});
        emit(ppt_tma, {.tma = {u16(mtc), 0}});
        emit(ppt_cbr, {.cbr = {core_bus_ratio}});
        if (with_psb) emit(ppt_psbend);
        emit(ppt_mode, {.mode = {pt_mol_exec, {.exec = {.csl = 1}}}});
        emit_address(ppt_tip_pge);
        mtc_ = mtc;
    }

    // Lasts one MTC period, with a call in the middle.
    void run() {
        emit(ppt_cyc, {.cyc = {ticks_per_mtc / 2}});
        emit_address(ppt_tip);
        emit(ppt_cyc, {.cyc = {ticks_per_mtc / 2}});
        emit(ppt_mtc, {.mtc = {u8(++mtc_)}});
    }

    void pause() {
        emit_address(ppt_fup);
        emit(ppt_tip_pgd, {.ip = {pt_ipc_suppressed, 0}});
    }

    [[nodiscard]] std::vector<u64> times_of_calls() const {
        const std::vector<u8> call_rax{0xff, 0xd0};
        std::vector<u64> times;
        for_each_step(sapphire_rapids, call_rax, {trace_}, [&](const Step& step) {
            if (step.kind == Step::Kind::call) times.push_back(step.time);
        });
        return times;
    }

private:
    void emit(pt_packet_type type, decltype(pt_packet::payload) payload = {}) {
        append({type, 0, payload}, trace_);
    }
    void emit_address(pt_packet_type type) { emit(type, {.ip = {pt_ipc_sext_48, code_address}}); }

    std::vector<u8> trace_;
    u64 mtc_ = 0;
};

TEST(FlowTime, PauseDoesNotChangeTheLengthOfACycle) {
    for (const bool with_psb : {false, true}) {
        SelfCalls trace;
        for (const u64 mtc : {10, 110}) {
            trace.resume(mtc, mtc == 10 || with_psb);
            for (int period = 0; period < 3; ++period) trace.run();
            trace.pause();
        }
        EXPECT_THAT(trace.times_of_calls(),
                    testing::ElementsAre(10'500, 11'500, 12'500, 110'500, 111'500, 112'500))
            << "with a PSB: " << with_psb;
    }
}

}  // namespace
}  // namespace kvmpt::flows
