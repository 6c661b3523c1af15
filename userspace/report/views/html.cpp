// SPDX-License-Identifier: GPL-2.0
#include "report/views/html.h"

#include "pages.h"
#include "report/views/json.h"
#include "report/views/json_parts.h"
#include "report/views/text.h"
#include "symbols/image.h"

namespace kvmpt {
namespace {

// What is too narrow to see in a flame graph, or past the end of a table, would only add size.
constexpr u64 narrowest_call = 500;
constexpr size_t most_stalls_listed = 200;

std::string page_with(const char* title, const char* script, Json data) {
    for (const PhaseInfo& info : phases) data["phases"][info.key] = info.name;
    std::string text;
    // No name may end the script element.
    for (const char c : dump(data)) text += c == '<' ? "\\u003c" : std::string{c};
    std::string page = pages::frame_html;
    // From the end, so that nothing that goes in is searched.
    size_t place = page.size();
    for (const auto& [slot, content] :
         std::initializer_list<std::pair<std::string_view, std::string>>{
             {"SCRIPT", std::string(pages::parts_js) + pages::stall_js + script},
             {"DATA", text},
             {"TITLE", title}}) {
        place = page.rfind(slot, place);
        page.replace(place, slot.size(), content);
    }
    return page;
}

void drop_short_calls(Call& call, u64 least_time) {
    std::erase_if(call.children, [&](const Call& child) { return child.total < least_time; });
    for (Call& child : call.children) drop_short_calls(child, least_time);
}

// Where there is no chain, the timeline shows these.
void add_stretches(const std::vector<Finding>& findings, Json& exits) {
    for (size_t i = 0; i < findings.size(); ++i) {
        std::map<Phase, std::vector<Interval>> spans;
        const Stall& stall = findings[i].stall;
        for (const Stretch& stretch : stall.stretches)
            spans[stretch.phase].push_back({stretch.begin, stretch.end});
        exits[i]["stretches"] = Json::object();
        for (auto& [phase, list] : spans) {
            coalesce(list, (stall.end - stall.begin) / narrowest_call);
            for (const auto& [begin, end] : list)
                exits[i]["stretches"][info_of(phase).key].push_back({begin, end});
        }
    }
}

Json describe_host(const Finding& finding) {
    const Facts& facts = finding.facts();
    const Vm& vm = finding.vm();
    const fs::path& directory = finding.recording->location().directory();
    const std::string version =
        vm.path.empty()
            ? ""
            : version_in(find_image(directory, {.path = vm.path, .build_id = vm.build_id}));
    return {{"name", facts.host},
            {"kernel", facts.kernel},
            {"cpu", facts.cpu},
            {"vmm", vm.path.empty() ? vm.command : fs::path(vm.path).filename().string()},
            {"vmm_version", version},
            {"vmm_build_id", vm.build_id},
            {"recorder", facts.info ? "kvmpt " + facts.info->release : "perf"}};
}

}  // namespace

std::string html_of(const Summary& summary) {
    Json data = Json::parse(json_of(summary));
    add_stretches(summary.slowest, data["slowest"]);
    data["coverage"] = coverage_text(summary.days);
    return page_with("kvmpt report", pages::report_js, std::move(data));
}

std::string html_of(std::vector<Finding> findings, const Incident* incident, const Query& query) {
    for (Finding& finding : findings) {
        if (finding.tree) drop_short_calls(*finding.tree, finding.tree->total / narrowest_call);
        for (ThreadTree& other : finding.others)
            drop_short_calls(other.tree, other.tree.total / narrowest_call);
    }
    Json data{{"exits", describe(findings)},
              {"host", describe_host(findings.front())},
              {"losses", query.losses().describe()},
              {"incident", nullptr}};
    add_stretches(findings, data["exits"]);
    if (incident) {
        Json& described = data["incident"] = describe(*incident);
        Json& stalls = described["stalls"];
        if (stalls.size() > most_stalls_listed)
            stalls.erase(stalls.begin() + most_stalls_listed, stalls.end());
    }
    return page_with("A stalled VM", pages::incident_js, std::move(data));
}

}  // namespace kvmpt
