// SPDX-License-Identifier: GPL-2.0
#include "cli/command.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/units.h"

namespace kvmpt {
namespace {

constexpr size_t help_column = 27;

// Leaves out CLI11's lists of what an option excludes, which do not fit a line.
struct Help : CLI::Formatter {
    std::string make_option_opts(const CLI::Option* option) const override {
        const bool has_value = option->get_type_size() && !option->get_type_name().empty();
        return has_value ? " " + option->get_type_name() : "";
    }
};

bool is_number(std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789.") == std::string_view::npos;
}

// In "--keep 2 GiB", the unit would otherwise be a command to run.
void join_units(std::vector<std::string>& words, const std::vector<std::string>& amounts) {
    for (size_t i = 0; i + 1 < words.size() && words[i] != "--"; ++i) {
        const size_t equals = words[i].find('=');
        if (!std::ranges::count(amounts, words[i].substr(0, equals))) continue;
        const size_t value = equals == std::string::npos ? i + 1 : i;
        const std::string number = value == i ? words[i].substr(equals + 1) : words[value];
        if (value + 1 == words.size() || !is_number(number) || !is_unit(words[value + 1])) continue;
        words[value] += words[value + 1];
        words.erase(words.begin() + i64(value + 1));
    }
}

void parse(CLI::App& app, std::vector<std::string> words, const std::vector<std::string>& amounts) {
    join_units(words, amounts);
    std::ranges::reverse(words);  // as CLI11 wants them
    app.parse(words);
}

}  // namespace

void Options::flag(const char* names, bool& into, const char* help) {
    app_.add_flag(names, into, std::string(help));
}

void Options::text(const char* names, const char* what, std::string& into, const char* help) {
    app_.add_option(names, into, help)->type_name(what);
}

void Options::phrase(const char* name, const char* what, std::string& into, const char* help) {
    const auto take = [name, &into](const std::vector<std::string>& words) {
        into = fmt::format("{}", fmt::join(words, " "));
        if (into.empty()) throw Error("{} is empty\nGive it a value, or leave it out.", name);
    };
    app_.add_option_function<std::vector<std::string>>(name, take, help)->type_name(what);
}

void Options::list(const char* names, const char* what, std::vector<std::string>& into,
                   const char* help) {
    app_.add_option(names, into, help)->type_name(what)->allow_extra_args(false);
}

void Options::count(const char* names, u64& into, const char* help) {
    app_.add_option(names, into, help)->type_name("N");
}

void Options::parsed(const char* names, const char* what,
                     const std::function<void(const std::string&)>& take, const char* help) {
    app_.add_option_function<std::string>(names, take, help)->type_name(what);
}

void Options::amount(const char* name, const char* what, u64& into, u64 (*parse)(std::string_view),
                     const char* help) {
    const auto take = [name, &into, parse](const std::string& text) {
        try {
            into = parse(text);
        } catch (const Error& error) {
            throw Error("{}: {}", name, error.what());
        }
        if (!into) throw Error("{} must be more than 0", name);
    };
    parsed(name, what, take, help);
    amounts_.emplace_back(name);
}

void Options::time(const char* name, u64& into, const char* help) {
    amount(name, "TIME", into, parse_time, help);
}

void Options::size(const char* name, u64& into, const char* help) {
    amount(name, "SIZE", into, parse_size, help);
}

void Options::rest(const char* what, std::vector<std::string>& into, const char* help) {
    app_.add_option(what, into, help)->type_name("");
}

void Options::exclude(const char* one, const char* other) {
    app_.get_option(one)->excludes(app_.get_option(other));
}

void Options::needs(const char* one, const char* other) {
    app_.get_option(one)->needs(app_.get_option(other));
}

void Options::hide(const char* name) { app_.get_option(name)->group(""); }

void Options::require(const char* name) { app_.get_option(name)->required(); }

void Options::footer(const std::string& text) { app_.footer(text); }

int run_program(const Program& program, std::vector<std::string> words) {
    CLI::App app(program.job, "kvmpt");
    app.formatter(std::make_shared<Help>())->get_formatter()->column_width(help_column);
    app.set_version_flag("-V,--version", program.version,
                         "Print the program's and the module's release");
    app.require_subcommand(0, 1);
    std::vector<std::string> amounts;
    for (const auto& command : program.commands) {
        Options options(*app.add_subcommand(command->name, command->job)->group("Commands"),
                        amounts);
        command->declare(options);
    }
    // After the commands, which would inherit it.
    app.footer(program.footer);

    try {
        parse(app, std::move(words), amounts);
    } catch (const CLI::ParseError& error) {
        if (!error.get_exit_code()) return app.exit(error);
        const auto chosen = app.get_subcommands();
        throw Error("{}\nSee kvmpt {}--help.", error.what(),
                    chosen.empty() ? "" : chosen[0]->get_name() + " ");
    }
    for (const auto& command : program.commands)
        if (app.got_subcommand(command->name)) return command->run();
    fmt::print(stderr, "{}", app.help());
    return status_error;
}

void parse_options(const std::function<void(Options&)>& declare, std::vector<std::string> words) {
    CLI::App app;
    app.set_help_flag();
    std::vector<std::string> amounts;
    Options options(app, amounts);
    declare(options);
    try {
        parse(app, std::move(words), amounts);
    } catch (const CLI::ParseError& error) {
        throw Error("{}\nSee kvmpt record --help.", error.what());
    }
}

}  // namespace kvmpt
