// The commands of `plait`, as data from which both the parser and the help follow.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace plait::internal::cli {

// The exit statuses.
inline constexpr int kFine = 0;
inline constexpr int kFound = 1;  // a difference, or a fault in the graph
inline constexpr int kTrouble = 2;

struct Flag {
  std::string name;   // without the dashes
  std::string value;  // how the help shows its value. Empty for a switch or with `choices`.
  std::string help;
  std::vector<std::string> choices = {};
  char letter = '\0';  // for a short form such as -o
  bool repeats = false;
  bool replaces_operands = false;  // The command then takes none.

  bool takes_value() const { return !value.empty() || !choices.empty(); }
};

struct Arguments {
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>> flags;

  bool has(const std::string& flag) const { return flags.contains(flag); }
  std::vector<std::string> values(const std::string& flag) const;
  std::string value(const std::string& flag, const std::string& fallback = "") const;
  // Fails unless the value is a number from 0.
  std::optional<double> number(const std::string& flag) const;
};

struct Command {
  std::string name;
  std::vector<std::string> operands;
  std::string summary;
  std::string details;
  std::vector<Flag> flags;
  std::vector<std::string> examples;
  int (*run)(const Arguments& arguments);
};

Command dump_command();
Command inspect_command();
Command verify_command();
Command rewrite_command();
Command diff_command();
Command plan_command();
Command run_command();
Command extract_command();
Command specialize_command();
Command minimize_command();
Command tune_command();
Command import_command();

std::vector<Flag> joined_flags(const std::vector<std::vector<Flag>>& groups);

// Takes the words after the command's name. Returns nothing if they ask for help.
std::optional<Arguments> parse_arguments(const Command& command,
                                         const std::vector<std::string>& words);

// Fails, and suggests the nearest, unless `given` is among the `choices` of `flag`.
void check_choice(const std::string& flag, const std::string& given,
                  const std::vector<std::string>& choices);

std::string help_for(const Command& command);
std::string help_for(const std::vector<Command>& commands);

}  // namespace plait::internal::cli
