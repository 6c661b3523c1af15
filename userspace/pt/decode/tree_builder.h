// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <unordered_map>
#include <vector>

#include "model/call.h"
#include "pt/decode/flow.h"

namespace kvmpt {

// Builds an exit's call tree from its steps. It starts deep in the stack, and learns the callers
// as they are returned to.
class TreeBuilder {
public:
    // Calls that last `shortest_slice` or longer are also listed in `slices`.
    TreeBuilder(u64 now, u64 shortest_slice, std::vector<Slice>& slices,
                const AbsenceNamer& name_absence);

    // Gives the time since the last call to what is running, unless the guest was idle.
    void spend(u64 now, Phase phase);
    // Lets time pass that belongs to nothing.
    void skip(u64 now) { now_ = std::max(now_, now); }
    void apply(const Step& step);
    // From now until the next resume, the time belongs to this instead of any code.
    void begin_absence(const Absence& absence);
    Call finish();

private:
    struct Node {
        const Function* function = nullptr;  // null for an absence
        u32 absence = 0;                     // its index
        Call::Kind kind{};
        u32 first_child = 0, next_sibling = 0;
        u64 count = 0;
        TimeSplit self;
    };
    struct Frame {
        enum class Entry : u8 { call, far_call, jump, through_thunk, unseen, absence };
        u32 node = 0;
        Entry entry{};
        u64 return_address = 0, since = 0;
    };

    u32 add_node(u32 parent, Node node);
    u32 child(u32 parent, const Node& like);
    void push(const Step& step, Frame::Entry entry);
    void push_unseen(const Function* function);
    void pop_to(size_t size);
    void jump(const Step& step);
    void leave(const Step& step);
    void resume(const Step& step);
    void reach_unseen_caller(const Function* function);
    [[nodiscard]] size_t find(const Function* function, size_t below) const;
    [[nodiscard]] const Function* function_of(const Frame& frame) const {
        return nodes_[frame.node].function;
    }
    [[nodiscard]] const std::string& name_of(const Node& node) const {
        return node.function ? node.function->name : absences_[node.absence].second;
    }
    [[nodiscard]] Call convert(u32 index, u32 depth) const;

    std::vector<Node> nodes_;  // 0 is the exit itself
    std::vector<Frame> stack_;
    std::vector<std::pair<Absence, std::string>> absences_{
        {{Absence::Kind::unlisted}, "[unknown]"}};
    const Function* running_ = nullptr;  // thunks included
    bool lost_track_ = false;
    u64 now_, shortest_slice_;
    std::vector<Slice>& slices_;
    const AbsenceNamer& name_absence_;
};

}  // namespace kvmpt
