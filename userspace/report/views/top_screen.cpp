// SPDX-License-Identifier: GPL-2.0
#include "report/views/top_screen.h"

#include <clocale>

#include "base/text.h"

#define NCURSES_NOMACROS
#include <curses.h>

namespace kvmpt {
namespace {

void put_line(int line, std::string_view text, attr_t look = A_NORMAL) {
    attrset(int(look));
    mvaddstr(line, 0, fit(text, std::max(COLS, 2) - 1).c_str());
}

}  // namespace

std::vector<RowKey> sorted_rows(const Summary& summary, size_t order) {
    std::multimap<u64, RowKey, std::greater<>> sorted;
    for (const auto& [key, row] : summary.rows) {
        const Histogram& latency = row.latency;
        sorted.emplace(std::array{row.exits, latency.percentile(50), latency.percentile(99),
                                  latency.max(), latency.sum(), u64(0)}[order],
                       key);
    }
    std::vector<RowKey> keys;
    for (const auto& [weight, key] : sorted) keys.push_back(key);
    if (top_orders[order] == "name")
        std::ranges::stable_sort(keys, {}, [&](const RowKey& key) {
            return std::tuple(summary.vms[key.vm].label(), key.vcpu, key.reason.name());
        });
    return keys;
}

std::string top_totals(const Summary& summary) {
    return fmt::format("{} of {} in the last {}, longest stall {}{}",
                       count_of(summary.total.exits, "exit"), count_of(summary.vms.size(), "VM"),
                       format_time(summary.duration), format_time(summary.longest_stall),
                       summary.losses.any() ? ", with losses" : "");
}

TopScreen::TopScreen(size_t order) : order_(order) {
    setlocale(LC_CTYPE, "");
    if (!newterm(nullptr, stdout, stdin))
        throw Error(
            "this terminal's type is unknown\nSet TERM, or get plain lines: kvmpt top | cat");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    draw();
}

TopScreen::~TopScreen() { endwin(); }

void TopScreen::show(Summary summary) {
    if (!is_paused_) summary_ = std::move(summary);
    draw();
}

bool TopScreen::handle_keys() {
    for (int key = 0; (key = getch()) != ERR;) {
        if (key == 'q') return false;
        if (key == 's') order_ = (order_ + 1) % top_orders.size();
        if (key == ' ') is_paused_ = !is_paused_;
        draw(key == KEY_DOWN || key == 'j' ? 1 : key == KEY_UP || key == 'k' ? -1 : 0);
    }
    return true;
}

void TopScreen::draw(int move_by) {
    const std::vector<RowKey> keys = sorted_rows(summary_, order_);
    const std::vector<std::string> disks = disk_lines(summary_, LINES / 8);
    const int count = int(keys.size()), chart_lines = std::min(10, LINES / 3),
              table_lines = std::max(1, LINES - chart_lines - 5 - int(disks.size()));
    const int found =
        int(std::ranges::find(keys, selected_,
                              [&](const RowKey& key) { return std::optional(lasting(key)); }) -
            keys.begin());
    const int selected =
        std::clamp((found == count ? 0 : found) + move_by, 0, std::max(count - 1, 0));
    if (move_by && count) selected_ = lasting(keys[selected]);

    // At 80 columns, the VM's name takes the place of the count.
    const size_t vm_width = std::clamp(COLS - 69, 11, 32);
    const auto line_for = [&](std::string_view vm, std::string row) {
        return fit(vm, vm_width) + " " + row.erase(row.size() - 54, 12);
    };
    erase();
    put_line(0,
             summary_.duration ? top_totals(summary_) + (is_paused_ ? " (paused)" : "")
                               : "Counting exits",
             A_BOLD);
    put_line(1, line_for("VM", row_heading()), A_UNDERLINE);
    for (int first = std::max(0, selected - table_lines + 1), i = first;
         i < std::min(count, first + table_lines); ++i)
        put_line(2 + i - first,
                 line_for(summary_.vms[keys[i].vm].label(),
                          row_text(keys[i], summary_.rows.at(keys[i]), summary_.duration)),
                 i == selected ? A_REVERSE : A_NORMAL);
    for (int line = 2 + table_lines; const std::string& disk : disks)
        put_line(line++, disk, &disk == disks.data() ? A_UNDERLINE : A_NORMAL);
    if (int line = LINES - chart_lines - 2; count) {
        const RowKey& key = keys[selected];
        put_line(line++,
                 fmt::format("Latency of {} exits, {} vCPU {}", key.reason.name(),
                             summary_.vms[key.vm].label(), vcpu_number(key.vcpu)),
                 A_BOLD);
        for (const std::string& bar :
             histogram_lines(summary_.rows.at(key).latency, chart_lines, COLS))
            put_line(line++, bar);
    }
    put_line(
        LINES - 1,
        fmt::format("up/down select   s sort (by {})   space pause   q quit", top_orders[order_]),
        A_DIM);
    refresh();
}

}  // namespace kvmpt
