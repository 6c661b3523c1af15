// SPDX-License-Identifier: GPL-2.0
#include "host/service_file.h"

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr std::string_view example = R"(KVMPT_OPTIONS="--slower-than 10ms --keep 1GiB")";

bool is_quote(char letter) { return letter == '"' || letter == '\''; }

bool is_name(std::string_view text) {
    return !text.empty() &&
           std::ranges::all_of(text, [](char c) { return isalnum(u8(c)) || c == '_'; });
}

std::string_view without_comment(std::string_view line) {
    for (size_t at = line.find('#'); at != npos; at = line.find('#', at + 1))
        if (at == 0 || isspace(u8(line[at - 1]))) return line.substr(0, at);
    return line;
}

// Takes a file apart into assignments.
class Assignments {
public:
    explicit Assignments(std::string_view text) : all_(text), rest_(text) {}

    // Empty at the end.
    std::optional<std::pair<std::string_view, std::string>> next() {
        skip_comments();
        if (rest_.empty()) return {};
        line_ = 1 + std::ranges::count(all_.substr(0, all_.size() - rest_.size()), '\n');
        const size_t equals = rest_.find('=');
        std::vector<std::string_view> words = split(rest_.substr(0, equals), " \t");
        if (words.size() == 2 && words[0] == "export") words.erase(words.begin());
        if (equals == npos || words.size() != 1 || !is_name(words[0]))
            throw refusal("it sets no variable");
        rest_.remove_prefix(equals + 1);
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
        return std::pair(words[0],
                         !rest_.empty() && is_quote(rest_[0]) ? take_quoted() : take_bare());
    }

    [[nodiscard]] Error refusal(std::string_view why) const {
        return Error("line {}: {}\nWrite it like: {}", line_, why, example);
    }

private:
    std::string_view take_line() {
        const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
        rest_.remove_prefix(line.size());
        rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
        return line;
    }

    void skip_comments() {
        while (true) {
            rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
            if (!rest_.starts_with('#') && !rest_.starts_with(';')) return;
            take_line();
        }
    }

    std::string take_quoted() {
        const char quote = rest_[0];
        std::string value;
        size_t at = 1;
        for (; at < rest_.size() && rest_[at] != quote; ++at) {
            const bool escapes =
                rest_[at] == '\\' && at + 1 < rest_.size() &&
                contains(quote == '"' ? "\"\\$`\r\n" : "\r\n", rest_.substr(at + 1, 1));
            if (escapes) ++at;
            value += rest_[at];
        }
        if (at == rest_.size()) throw refusal("its quote is never closed");
        rest_.remove_prefix(at + 1);
        const std::string_view after = trim(without_comment(take_line()));
        if (!after.empty() && after != ";") throw refusal("something follows its closing quote");
        return value;
    }

    std::string take_bare() {
        std::string value;
        while (true) {
            value += trim(without_comment(take_line()));
            if (!value.ends_with('\\')) return value;
            value.back() = ' ';
        }
    }

    std::string_view all_, rest_;
    size_t line_ = 0;
};

}  // namespace

std::optional<std::string> options_in(std::string_view text) {
    if (text.find('\0') != npos) throw Error("it is not plain text\nSave it as UTF-8.");
    std::optional<std::string> options;
    // Text that was copied from a web page has no-break spaces.
    const std::string plain =
        std::regex_replace(std::string(without_byte_order_mark(text)), std::regex("\u00a0"), " ");
    Assignments assignments(plain);
    while (const auto assignment = assignments.next()) {
        const auto& [name, value] = *assignment;
        if (name == service_variable)
            options = value;
        else if (contains(lower(name), "kvmpt") || contains(lower(name), "opt"))
            throw assignments.refusal(fmt::format("{} is not {}", name, service_variable));
    }
    return options;
}

std::vector<std::string> words_in(std::string_view text) {
    std::vector<std::string> words;
    bool in_word = false;
    char quote = 0;
    for (const char letter : text) {
        if (!quote && isspace(u8(letter))) {
            in_word = false;
            continue;
        }
        if (!std::exchange(in_word, true)) words.emplace_back();
        if (!quote && is_quote(letter))
            quote = letter;
        else if (letter == quote)
            quote = 0;
        else
            words.back() += letter;
    }
    if (quote) throw Error("a quote within the options is never closed");
    return words;
}

}  // namespace kvmpt
