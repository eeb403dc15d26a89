// Abseil's flags are global to a program, and so cannot differ from command to command.
#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {
namespace {

std::string see_help(const Command& command) {
  return absl::StrCat("\nSee 'plait ", command.name, " --help'.");
}

const Flag& find_flag(const Command& command, const std::string& spelling) {
  std::vector<std::string> known = {"--help"};
  for (const Flag& flag : command.flags) {
    if (spelling == known.emplace_back("--" + flag.name)) return flag;
    if (spelling == std::string{'-', flag.letter}) return flag;
  }
  fail(command.name, " has no flag '", spelling, "'.", did_you_mean(spelling, known),
       see_help(command));
}

void set_flag(const Flag& flag, const std::optional<std::string>& value, Arguments& arguments) {
  if (value && !flag.takes_value()) fail("--", flag.name, " takes no value.");
  if (flag.takes_value() && value.value_or("").empty()) {
    fail("--", flag.name,
         " needs a value: ", flag.choices.empty() ? flag.value : absl::StrJoin(flag.choices, ", "),
         ".");
  }
  if (!flag.choices.empty()) check_choice(flag.name, value.value_or(""), flag.choices);
  if (flag.takes_value() && !flag.repeats && arguments.has(flag.name)) {
    fail("--", flag.name, " is given twice.");
  }
  arguments.flags[flag.name].push_back(value.value_or(""));
}

void check_operands(const Command& command, const std::vector<std::string>& given) {
  const size_t wanted = command.operands.size();
  if (given.size() == wanted) return;
  fail(command.name, " takes ", absl::StrJoin(command.operands, " and "), ", but ",
       given.size() < wanted ? command.operands[given.size()] + " is missing."
                             : "was also given '" + given[wanted] + "'.",
       see_help(command));
}

}  // namespace

std::vector<std::string> Arguments::values(const std::string& flag) const {
  return has(flag) ? flags.at(flag) : std::vector<std::string>();
}

std::string Arguments::value(const std::string& flag, const std::string& fallback) const {
  return has(flag) ? flags.at(flag).back() : fallback;
}

std::optional<double> Arguments::number(const std::string& flag) const {
  if (!has(flag)) return std::nullopt;
  double number = 0;
  if (!absl::SimpleAtod(value(flag), &number) || !std::isfinite(number) || number < 0) {
    fail("--", flag, " must be a number from 0, such as 1e-3, not '", value(flag), "'.");
  }
  return number;
}

std::vector<Flag> joined_flags(const std::vector<std::vector<Flag>>& groups) {
  std::vector<Flag> flags;
  for (const std::vector<Flag>& group : groups)
    flags.insert(flags.end(), group.begin(), group.end());
  return flags;
}

void check_choice(const std::string& flag, const std::string& given,
                  const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, given) > 0) return;
  fail("--", flag, " cannot be '", given, "'.", did_you_mean(given, choices),
       " The choices are: ", absl::StrJoin(choices, ", "), ".");
}

std::optional<Arguments> parse_arguments(const Command& command,
                                         const std::vector<std::string>& words) {
  const auto flags_end = std::ranges::find(words, "--");
  const auto asks_for_help = [](const std::string& word) {
    return word == "--help" || word == "-h";
  };
  if (std::any_of(words.begin(), flags_end, asks_for_help)) return std::nullopt;

  Arguments arguments;
  const Flag* open_list = nullptr;  // as in --inputs *.npy
  for (auto word = words.begin(); word != flags_end; ++word) {
    if (word->size() < 2 || !word->starts_with('-')) {
      if (open_list != nullptr && arguments.operands.size() == command.operands.size()) {
        set_flag(*open_list, *word, arguments);
      } else {
        arguments.operands.push_back(*word);
        open_list = nullptr;
      }
      continue;
    }
    const size_t equals = word->find('=');
    const std::string spelling = word->substr(0, equals);
    const Flag& flag = find_flag(command, spelling);
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (flag.takes_value() && word + 1 != flags_end && !word[1].starts_with("--")) {
      value = *++word;
    }
    set_flag(flag, value, arguments);
    open_list = flag.repeats ? &flag : nullptr;
  }
  if (flags_end != words.end()) {
    arguments.operands.insert(arguments.operands.end(), flags_end + 1, words.end());
  }
  const auto alone = std::ranges::find_if(command.flags, [&](const Flag& flag) {
    return flag.replaces_operands && arguments.has(flag.name);
  });
  if (alone == command.flags.end()) {
    check_operands(command, arguments.operands);
  } else if (!arguments.operands.empty()) {
    fail("--", alone->name, " takes no ", command.operands[0], ".");
  }
  return arguments;
}

}  // namespace plait::internal::cli
