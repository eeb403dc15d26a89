#include "plait/interop/onnx/axis_sizes.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/core/sizes.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal::onnx {
namespace {

constexpr size_t kLongestName = 100;
constexpr size_t kMaxLabels = 1024;

bool is_in_word(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// `text` with `replace` applied to each word that is no number and no function.
std::string with_names_replaced(const std::string& text,
                                const std::function<std::string(const std::string&)>& replace) {
  std::string result;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = std::find_if_not(at, text.end(), is_in_word);
    if (end == at) {
      result += *at++;
      continue;
    }
    const std::string word(at, end);
    const bool is_name = !absl::ascii_isdigit(word[0]) && (end == text.end() || *end != '(');
    result += is_name ? replace(word) : word;
    at = end;
  }
  return result;
}

bool is_valid_name(const std::string& text) {
  return text.size() <= kLongestName && guarded([&] { return Dim(text); }).ok();
}

// "batch size" gives "batch_size", and a reserved word such as "max" gives "size_max".
std::string as_name(std::string label) {
  label.resize(std::min(label.size(), kLongestName / 2));
  std::ranges::replace_if(label, std::not_fn(is_in_word), ' ');
  const std::string name = absl::StrJoin(absl::StrSplit(label, ' ', absl::SkipEmpty()), "_");
  return is_valid_name(name) ? name : "size_" + name;
}

Dim parsed(const std::string& text, const DimNames& names) {
  // Python's floor division is Plait's only one.
  return parse_whole_dim(absl::StrReplaceAll(text, {{"//", "/"}}), names);
}

// Such as "past + 1" beside "past", or "2*half". In "batch-size" and "dim-1", the dash is no minus.
bool is_expression(const std::string& label, const std::set<std::string>& labels) {
  const std::set<std::string> words = names_in_text(label);
  if (words.empty() || words.contains(label)) return false;
  const bool is_multiple = words.size() == 1 && label.find('*') != std::string::npos;
  DimNames names;
  for (const std::string& word : words) {
    if (!is_valid_name(word) || !(is_multiple || labels.contains(word))) return false;
    names[word] = {};
  }
  return guarded([&] { return parsed(label, names); }).ok();
}

class Resolver {
 public:
  Resolver(const std::set<std::string>& labels, const ImportOptions& options) {
    name_labels(labels);
    for (const auto& [key, text] : options.equal) {
      if (!names_.contains(text)) add_words_of(text);
    }
    for (const auto& [key, value] : options.sizes) values_[claimed(key)] = value;
    for (const auto& [key, bounds] : options.bounds) bounds_[claimed(key)] = bounds;
    for (const auto& [key, text] : options.equal) formulas_[claimed(key)] = text;
  }

  void take_constant(const std::string& label, int64_t value) {
    const std::string& name = names_.at(label);
    if (claimed_.contains(name)) {
      const Dim size = size_of_name(name);
      const auto [least, most] = size.bounds();
      if (value < least || value > most || (size.is_named() && formulas_.contains(name))) {
        fail("--const gives the size '", printable(label), "' the value ", value,
             ", but by --dim it is ",
             bounds_.contains(name) ? absl::StrCat("from ", least, " to ", most) : to_string(size),
             ".");
      }
    }
    values_[name] = value;
  }

  Dim size_of_label(const std::string& label) { return size_of_name(names_.at(label)); }

 private:
  void name_labels(const std::set<std::string>& labels) {
    for (const std::string& label : labels) {
      if (is_valid_name(label)) names_[label] = label;
    }
    for (const std::string& label : labels) {
      if (is_expression(label, labels)) add_words_of(label);
    }
    for (const std::string& label : labels) {
      if (names_.contains(label)) continue;
      const std::string stem = as_name(label);
      std::string name = stem;
      for (int copy = 2; names_.contains(name); ++copy) name = absl::StrCat(stem, "_", copy);
      names_[label] = names_[name] = name;
      if (is_expression(label, labels)) formulas_[name] = label;
    }
  }

  void add_words_of(const std::string& text) {
    for (const std::string& word : names_in_text(text)) names_.emplace(word, word);
  }

  // The name for a key of the options, which overrule what a label spells.
  std::string claimed(const std::string& key) {
    if (!names_.contains(key)) {
      std::vector<std::string> known;
      for (const auto& entry : names_) known.push_back(entry.first);
      fail("--dim: the model has no symbolic size '", printable(key), "'.",
           did_you_mean(key, known));
    }
    const std::string& name = names_.at(key);
    if (!claimed_.insert(name).second) fail("--dim: '", printable(key), "' is given twice.");
    formulas_.erase(name);
    return name;
  }

  Dim size_of_name(const std::string& name) {
    if (values_.contains(name)) return values_.at(name);
    if (!formulas_.contains(name)) {
      return Dim(name, bounds_.contains(name) ? bounds_.at(name) : DimBounds(), {});
    }
    if (!open_.insert(name).second) fail("--dim: the size '", name, "' depends on itself.");
    const Dim size = evaluated(formulas_.at(name));
    open_.erase(name);
    if (size.bounds().max < 0) fail("--dim: the size '", name, "' is ", to_string(size), ".");
    return size;
  }

  Dim evaluated(const std::string& text) {
    if (names_.contains(text) && !open_.contains(names_.at(text))) return size_of_label(text);
    DimNames free;
    const std::string spelt_out = with_names_replaced(text, [&](const std::string& word) {
      const Dim size = size_of_label(word);
      add_names(free, size.names());
      return "(" + to_string(size) + ")";
    });
    try {
      return parsed(spelt_out, free);
    } catch (const Error& error) {
      fail("--dim: in '", printable(text), "': ", error.what());
    }
  }

  std::map<std::string, std::string> names_;  // by label, and by themselves
  // The rest are by name.
  std::set<std::string> claimed_;
  DimValues values_;
  DimNames bounds_;
  std::map<std::string, std::string> formulas_;
  std::set<std::string> open_;
};

}  // namespace

std::map<std::string, Dim> axis_sizes(const std::set<std::string>& labels,
                                      const ImportOptions& options, const DimValues& of_constants) {
  if (labels.size() > kMaxLabels) fail("a model has at most ", kMaxLabels, " symbolic sizes.");
  Resolver resolver(labels, options);
  for (const auto& [label, value] : of_constants) resolver.take_constant(label, value);
  std::map<std::string, Dim> sizes;
  for (const std::string& label : labels) sizes.emplace(label, resolver.size_of_label(label));
  return sizes;
}

std::set<std::string> names_in_text(const std::string& text) {
  std::set<std::string> names;
  with_names_replaced(text, [&](const std::string& word) { return *names.insert(word).first; });
  return names;
}

}  // namespace plait::internal::onnx
