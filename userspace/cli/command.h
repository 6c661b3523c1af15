// SPDX-License-Identifier: GPL-2.0
// The command line's parser. Only command.cpp includes CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/types.h"

namespace CLI {
class App;
}

namespace kvmpt {

constexpr int status_finding = 1, status_error = 2;

// The options of one command. Each `names` is like "-o,--output".
class Options {
public:
    explicit Options(CLI::App& app, std::vector<std::string>& amounts)
        : app_(app), amounts_(amounts) {}

    void flag(const char* names, bool& into, const char* help);
    void text(const char* names, const char* what, std::string& into, const char* help);
    // Its words need no quotes around them.
    void phrase(const char* name, const char* what, std::string& into, const char* help);
    // May be given several times.
    void list(const char* names, const char* what, std::vector<std::string>& into,
              const char* help);
    void count(const char* names, u64& into, const char* help);
    // These two take a unit, and refuse 0.
    void time(const char* name, u64& into, const char* help);
    void size(const char* name, u64& into, const char* help);
    // `take` throws an Error to refuse.
    void parsed(const char* names, const char* what,
                const std::function<void(const std::string&)>& take, const char* help);
    // What follows the options.
    void rest(const char* what, std::vector<std::string>& into, const char* help);

    void exclude(const char* one, const char* other);
    void needs(const char* one, const char* other);
    void require(const char* name);
    // From --help.
    void hide(const char* name);
    void footer(const std::string& text);

private:
    void amount(const char* name, const char* what, u64& into, u64 (*parse)(std::string_view),
                const char* help);

    CLI::App& app_;
    std::vector<std::string>& amounts_;
};

class Command {
public:
    Command(const char* name, const char* job) : name(name), job(job) {}
    virtual ~Command() = default;

    virtual void declare(Options& options) = 0;
    // Returns the exit status.
    virtual int run() = 0;

    const char* const name;
    const char* const job;
};

struct Program {
    const char *job, *footer;
    std::function<std::string()> version;
    std::vector<std::unique_ptr<Command>> commands;
};

// Parses `words`, which lack the program's name, and runs the command that they name.
int run_program(const Program& program, std::vector<std::string> words);
// Parses words for one set of options, with no --help. Throws if they do not fit.
void parse_options(const std::function<void(Options&)>& declare, std::vector<std::string> words);

// Each is in the file of its name.
std::unique_ptr<Command> record_command(), stalls_command(), explain_command(), report_command(),
    top_command(), export_command(), verify_command(), doctor_command(), service_command();

}  // namespace kvmpt
