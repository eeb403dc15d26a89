// The inputs move a little in a random direction, and so does every value. For a right rule, a
// node's results' moves, weighed by their adjoints, add up to the same as its operands' do. One
// backward pass thus tests the whole graph, and any number of nodes by themselves.
#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "plait/debug/checks/adjoints.h"
#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/node_walker.h"
#include "plait/debug/checks/widen.h"
#include "plait/debug/values/elements.h"
#include "plait/debug/values/mismatch.h"
#include "plait/debug/values/table.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/trace/ops.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "check_grads";

struct Attempt {
  double step;
  double shift = 0;  // of the point itself, off a kink such as that of relu at 0
};

struct Precision {
  std::vector<Attempt> attempts;  // A derivative is right if any of them agrees.
  double tolerance;
  double noise;  // of a difference, for each unit of the values
};

// A step must not cross a kink, nor drown in rounding, and no one size suits all graphs.
Precision precision_in(DType dtype) {
  if (dtype == f64) return {{{1e-6}, {1e-8}, {1e-4}, {1e-7, 1e-4}}, 1e-5, 4e-9};
  return {{{3e-3}, {3e-4}, {3e-2}, {3e-3, 3e-2}}, 5e-3, 3e-4};
}

struct Subject {
  Graph graph;
  std::vector<size_t> wrt;
  // For a graph that gives its first output's gradients: their positions, by `wrt`.
  std::vector<size_t> gradients;
};

Subject subject_of(const Graph& graph, const std::vector<std::string>& wrt) {
  const GraphData& data = graph.data();
  std::vector<size_t> inputs;
  if (!wrt.empty()) inputs = chosen_inputs(kName, data, {wrt});
  for (size_t i = 0; wrt.empty() && i < data.inputs.size(); ++i) {
    if (is_float(data.types[i].dtype) && data.role(data.inputs[i].name) != Role::frozen)
      inputs.push_back(i);
  }
  const auto is_a_float = [](const NamedType& output) { return is_float(output.type.dtype); };
  const std::vector<NamedType> outputs = graph.outputs();
  if (inputs.empty() || std::ranges::none_of(outputs, is_a_float)) {
    fail(kName, ": the graph needs a float input that is not frozen, and a float output.");
  }
  if (std::ranges::none_of(data.nodes,
                           [](const Node& node) { return node.provenance.made_by == "grad"; })) {
    return {graph, inputs};
  }
  Subject joint = {graph};
  const bool has_loss = is_a_float(outputs[0]) && outputs[0].type.rank() == 0 &&
                        std::ranges::count(data.transforms, "value_and_grad") > 0 &&
                        !outputs[0].name.starts_with("grad.");
  for (size_t i = 0; has_loss && i < inputs.size(); ++i) {
    const NamedType gradient = {"grad." + data.inputs[inputs[i]].name, data.types[inputs[i]]};
    const auto found = std::ranges::find(outputs, gradient.name, &NamedType::name);
    if (found == outputs.end() || found->type.shape != gradient.type.shape) continue;
    joint.wrt.push_back(inputs[i]);
    joint.gradients.push_back(found - outputs.begin());
  }
  if (!joint.wrt.empty()) return joint;
  if (!wrt.empty()) return {graph, inputs};
  fail(kName,
       ": the graph holds a backward pass, but does not give its loss.\nCheck the graph before "
       "grad, or use value_and_grad. To check its own derivatives, name the inputs in wrt.");
}

bool has_users_rule(const Node& node) {
  bool found = node.op == Op::custom_call || node.attributes.find("rule") != nullptr;
  for (const char* name : body_names(node.op)) {
    for_each_node(subgraph_of(node.attributes, name), [&](const Node& inner) {
      found = found || inner.op == Op::custom_call || inner.attributes.find("rule") != nullptr;
    });
  }
  return found;
}

// A derivative along the direction, in two ways.
struct Slopes {
  double by_rule = 0;
  double by_difference = 0;
  double moves = 0;   // the size of the sums' terms
  double values = 0;  // the same, with the values in the place of their moves

  double gap() const { return std::abs(by_rule - by_difference); }
  bool agree(double tolerance, double noise) const {
    return gap() <= tolerance * moves + noise * values;
  }
};

// Measures the slopes of the whole graph, and then of some nodes.
class SlopeProgram {
 public:
  SlopeProgram(const Subject& subject, bool of_all_nodes, const CompileOptions& options)
      : program_(compile_without_donation(build(subject, of_all_nodes), options)) {}

  std::vector<Slopes> run(Arrays inputs, const Attempt& attempt) const {
    inputs.push_back(value_or_throw(Array::from_values({f64, {2}}, {attempt.step, attempt.shift})));
    inputs.push_back(make_key(0));
    std::vector<Slopes> all;
    for (const Array& output : run_to_host(program_, inputs)) {
      const std::vector<double> sums = reals_of(output);
      all.push_back({sums[0], sums[1], std::sqrt(sums[2]), std::sqrt(sums[3])});
    }
    return all;
  }

  // Of the slopes after the first.
  const std::vector<Place>& places() const { return places_; }

 private:
  struct Sides {
    Tensors operands;
    Tensors results;
  };
  // A value that is watched, and after it its move.
  struct Term {
    size_t slopes;
    bool is_operand;
  };

  void watch(const Tensor& value, const Tensor& move, Term term) {
    watched_.insert(watched_.end(), {value, move});
    terms_.push_back(term);
  }

  Graph build(const Subject& subject, bool of_all_nodes) {
    Trace trace(Trace::Kind::root);
    const Rewriting without_a_line(Node{});
    Tensors centre;
    for (const NamedType& input : subject.graph.inputs()) {
      centre.push_back(trace.add_input(absl::StrCat("in", centre.size()), input.type));
    }
    std::vector<size_t> wrt = subject.wrt;
    wrt.push_back(centre.size());
    const Tensor attempt = trace.add_input("attempt", {f64, {2}});
    const Tensor step = stop_gradient(select(attempt, 0, 0));
    RandomDirections directions(trace, centre.size() + subject.graph.outputs().size());
    Tensors above = centre;
    Tensors below = centre;
    Tensors moves;
    for (const size_t i : subject.wrt) {
      const Tensor x = converted(centre[i], f64);
      // In proportion, so that a small positive input stays positive.
      moves.push_back(stop_gradient(directions.next_like(x) * (abs(finite_part(x)) + 0.01)));
      centre[i] = x + moves.back() * stop_gradient(select(attempt, 0, 1));
      above[i] = centre[i] + moves.back() * step;
      below[i] = centre[i] - moves.back() * step;
    }
    const auto move_between = [&](const Tensor& high, const Tensor& low) {
      return finite_part((high - low) / (step * 2));
    };

    const auto is_tested = [&](const Node& node) {
      return of_all_nodes ? !node.operands.empty() : has_users_rule(node);
    };
    const auto replay_noting = [&](const Tensors& inputs, std::vector<Sides>& noted) {
      return Widening{.around =
                          [&](const WideNode& site, const Tensors& operands, const auto& record) {
                            const Tensors results = record(operands);
                            if (is_tested(site.node)) noted.push_back({operands, results});
                            return results;
                          }}
          .replay(subject.graph, inputs);
    };
    std::vector<Sides> high;
    std::vector<Sides> low;
    const Tensors high_outputs = replay_noting(above, high);
    const Tensors low_outputs = replay_noting(below, low);
    const auto watch_node = [&](const WideNode& site, Tensors operands, const auto& record) {
      if (!is_tested(site.node)) return record(operands);
      const size_t index = places_.size();
      places_.push_back(site.place);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!is_float(operands[i].dtype())) continue;
        operands[i] = tap(operands[i], "operand");  // which has the adjoint of this use alone
        watch(operands[i], move_between(high[index].operands[i], low[index].operands[i]),
              {index + 1, true});
      }
      Tensors results = record(operands);
      for (size_t i = 0; i < results.size(); ++i) {
        if (!is_float(results[i].dtype())) continue;
        // Adding nothing gives it an adjoint.
        if (site.node.op == Op::stop_gradient) results[i] = results[i] + select(attempt, 0, 0) * 0;
        watch(results[i], move_between(high[index].results[i], low[index].results[i]),
              {index + 1, false});
      }
      return results;
    };
    const Tensors outputs = Widening{.around = watch_node}.replay(subject.graph, centre);

    const bool gives_gradients = !subject.gradients.empty();
    Tensor objective = zeros({}, f64);
    for (size_t i = 0; i < (gives_gradients ? 1 : outputs.size()); ++i) {
      if (!is_float(outputs[i].dtype())) continue;
      // With an adjoint even if no derivative reaches it.
      const Tensor output = outputs[i] + select(attempt, 0, 0) * 0;
      objective = objective + sum(gives_gradients ? output : output * directions.next_like(output));
      watch(output, move_between(high_outputs[i], low_outputs[i]), {0, false});
    }
    for (size_t i = 0; i < moves.size(); ++i) {
      watch(gives_gradients ? outputs[subject.gradients[i]] : centre[subject.wrt[i]], moves[i],
            {0, true});
    }
    return adjoint_graph(trace, objective, watched_, wrt,
                         [&](const Tensors& values, const SparseTensors& adjoints) {
                           return sums_of_terms(values, adjoints, gives_gradients);
                         });
  }

  Tensors sums_of_terms(const Tensors& values, const SparseTensors& adjoints,
                        bool gives_gradients) const {
    std::vector<Tensors> sums(places_.size() + 1, Tensors(4, zeros({}, f64)));
    for (size_t i = 0; i < terms_.size(); ++i) {
      const auto [index, is_operand] = terms_[i];
      const bool is_given = gives_gradients && index == 0 && is_operand;
      const std::optional<Tensor> adjoint = is_given ? values[2 * i] : adjoints[2 * i];
      if (!adjoint) continue;
      const auto add = [&](size_t which, const Tensor& terms) {
        sums[index][which] = sums[index][which] + sum(terms);
      };
      const Tensor terms = *adjoint * values[2 * i + 1];
      add(is_operand ? 0 : 1, terms);
      add(2, square(terms));
      if (!is_operand) add(3, square(*adjoint * finite_part(values[2 * i])));
    }
    Tensors outputs;
    for (const Tensors& four : sums) outputs.push_back(stack(four));
    return outputs;
  }

  std::vector<Place> places_;
  Tensors watched_;
  std::vector<Term> terms_;
  Program program_;
};

std::string in_words(const Slopes& slopes) {
  return absl::StrFormat(
      "  Along a random direction the slope is %.6g, but finite differences give %.6g.\n",
      slopes.by_rule, slopes.by_difference);
}

// That of the narrowest custom call, which cannot be widened.
DType precision_of(const GraphData& graph) {
  DType dtype = f64;
  const std::function<void(const GraphData&)> visit = [&](const GraphData& part) {
    for (const Node& node : part.nodes) {
      for (const char* name : body_names(node.op)) visit(subgraph_of(node.attributes, name));
      if (node.op != Op::custom_call) continue;
      for (const TensorType& type : part.types_of(chained(node.operands, node.results))) {
        if (type.dtype == f32) dtype = f32;
        if (!is_half(type.dtype)) continue;
        fail(location_prefix(node.provenance), kName, ": finite differences mean nothing in ",
             to_string(type.dtype), ". Capture the custom call in f32 or f64.");
      }
    }
  };
  visit(graph);
  return dtype;
}

// For a graph whose users' rules are right.
std::string blame(const Subject& subject, const Arrays& inputs, const Attempt& attempt,
                  const CompileOptions& options) {
  const SlopeProgram program(subject, /*of_all_nodes=*/true, options);
  const std::vector<Slopes> slopes = program.run(inputs, attempt);
  const auto worst = std::ranges::max_element(slopes.begin() + 1, slopes.end(), {}, &Slopes::gap);
  if (worst == slopes.end() ||
      worst->gap() < slopes[0].gap() / static_cast<double>(2 * slopes.size())) {
    return subject.gradients.empty()
               ? "No one node is to blame.\n"
               : "The rules of the forward nodes are right, so the backward pass is not theirs.\n"
                 "Did a pass replace a node after grad?\n";
  }
  const Place& place = program.places()[worst - slopes.begin() - 1];
  return absl::StrCat("Most of that comes from ", brief_origin(place), ".\n  ",
                      node_at(place)->op == Op::stop_gradient
                          ? "It blocks a derivative that finite differences see.\n"
                          : "If it has a kink or a jump near these inputs, try others.\n");
}

CheckResult check_slopes(const Subject& subject, Arrays inputs, const CheckOptions& options) {
  const DType dtype = precision_of(subject.graph.data());
  const Precision precision = precision_in(dtype);
  for (Array& input : inputs) input = value_or_throw(to_device(input, options.compile.device));
  const SlopeProgram program(subject, /*of_all_nodes=*/false, options.compile);
  const std::vector<Slopes> first = program.run(inputs, precision.attempts[0]);
  if (!std::isfinite(first[0].by_rule + first[0].by_difference)) {
    return {false,
            "A derivative is not finite at these inputs. Check the graph's gradient for a NaN.\n"};
  }
  std::map<size_t, Slopes> wrong;
  // Steps that are long enough for f32 cross the kinks of other nodes.
  const bool tests_whole = dtype == f64;
  for (size_t i = tests_whole ? 0 : 1; i < first.size(); ++i) wrong[i] = first[i];
  for (size_t i = 0; i < precision.attempts.size() && !wrong.empty(); ++i) {
    const std::vector<Slopes> slopes = i == 0 ? first : program.run(inputs, precision.attempts[i]);
    std::erase_if(wrong, [&](const auto& entry) {
      return slopes[entry.first].agree(options.tolerance.value_or(precision.tolerance),
                                       precision.noise);
    });
  }
  if (wrong.empty()) {
    return {true,
            tests_whole
                ? absl::StrCat("The derivatives by ", counted(std::ssize(subject.wrt), "input"),
                               " agree with finite differences.\n")
                : "Your rules agree with finite differences. A custom call in f32 is too coarse "
                  "for a test of the whole graph.\n"};
  }
  if (const auto rule = wrong.upper_bound(0); rule != wrong.end()) {
    const size_t others = std::distance(rule, wrong.end()) - 1;
    return {false, absl::StrCat(
                       "The rule of ", brief_origin(program.places()[rule->first - 1]),
                       " is not its derivative.\n", in_words(rule->second),
                       others > 0 ? absl::StrCat("The same holds for ", others, " more.\n") : "")};
  }
  // A node after a stop_gradient may have no derivative at all.
  const absl::StatusOr<std::string> cause =
      guarded([&] { return blame(subject, inputs, precision.attempts[0], options.compile); });
  return {false,
          absl::StrCat(
              "The derivatives depart from finite differences.\n", in_words(wrong[0]),
              cause.ok() ? *cause
                         : absl::StrCat("No node can be named: ", cause.status().message(), "\n"))};
}

}  // namespace
}  // namespace internal

absl::StatusOr<CheckResult> check_grads(const Graph& graph, const std::vector<Array>& inputs,
                                        const CheckOptions& options) {
  using namespace internal;
  return guarded([&] {
    check_tolerance(options.tolerance);
    return check_slopes(subject_of(graph, options.wrt), host_inputs(kName, graph, inputs), options);
  });
}

}  // namespace plait
