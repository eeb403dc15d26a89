#include "plait/debug/checks/slopes.h"

#include "plait/debug/checks/adjoints.h"
#include "plait/debug/checks/widen.h"
#include "plait/debug/values/elements.h"
#include "plait/trace/custom_registry.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

bool has_users_rule(const Node& node) {
  bool found = node.op == Op::custom_call || node.attributes.find("rule") != nullptr;
  for (const char* name : body_names(node.op)) {
    for_each_node(subgraph_of(node.attributes, name), [&](const Node& inner) {
      found = found || inner.op == Op::custom_call || inner.attributes.find("rule") != nullptr;
    });
  }
  return found;
}

// Records the graph three times: a step above the point, a step below it, and at it.
class SlopeGraph {
 public:
  SlopeGraph(const GradientSubject& subject, bool of_all_nodes, std::vector<RuleProbe>& probes)
      : subject_(subject), of_all_nodes_(of_all_nodes), probes_(probes) {}

  Graph build() && {
    const Rewriting without_a_line(Node{});
    Tensors point = add_numbered_inputs(trace_, subject_.graph.inputs());
    const Tensor step = trace_.add_input("step", {f64, {2}});
    size_ = stop_gradient(select(step, 0, 0));
    zero_ = select(step, 0, 0) * 0;
    RandomDirections directions(trace_, point.size() + subject_.graph.outputs().size());
    Tensors above = point;
    Tensors below = point;
    Tensors moves;
    for (const size_t i : subject_.wrt) {
      const Tensor x = kept_cast(point[i], f64);
      // In proportion, so that a small positive input stays positive.
      moves.push_back(stop_gradient(directions.next_like(x) * (abs(finite_part(x)) + 0.01)));
      point[i] = x + moves.back() * stop_gradient(select(step, 0, 1));
      above[i] = point[i] + moves.back() * size_;
      below[i] = point[i] - moves.back() * size_;
    }
    const Tensors high = replay_noting(above, high_);
    const Tensors low = replay_noting(below, low_);
    const Tensors outputs =
        Widening{.around = std::bind_front(&SlopeGraph::probe, this)}.replay(subject_.graph, point);

    Tensor objective = zeros({}, f64);
    for (size_t i = 0; i < (gives_gradients() ? 1 : outputs.size()); ++i) {
      if (!is_float(outputs[i].dtype())) continue;
      const Tensor output = outputs[i] + zero_;
      objective =
          objective + sum(gives_gradients() ? output : output * directions.next_like(output));
      watch(output, move_between(high[i], low[i]), {0, false});
    }
    for (size_t i = 0; i < moves.size(); ++i) {
      watch(gives_gradients() ? outputs[subject_.gradients[i]] : point[subject_.wrt[i]], moves[i],
            {0, true});
    }
    return adjoint_graph(trace_, objective, watched_,
                         chained(subject_.wrt, std::vector{point.size()}),
                         std::bind_front(&SlopeGraph::sums_of_terms, this));
  }

 private:
  using Record = std::function<Tensors(const Tensors&)>;
  struct Sides {
    Tensors operands;
    Tensors results;
  };
  // A value's adjoint times a move. `watched_` has the two in turn.
  struct Term {
    size_t slopes;
    bool is_by_rule;
  };

  bool gives_gradients() const { return !subject_.gradients.empty(); }
  bool is_probed(const Node& node) const {
    return of_all_nodes_ ? !node.operands.empty() : has_users_rule(node);
  }
  Tensor move_between(const Tensor& high, const Tensor& low) const {
    return finite_part((high - low) / (size_ * 2));
  }

  void watch(const Tensor& value, const Tensor& move, Term term) {
    watched_.insert(watched_.end(), {value, move});
    terms_.push_back(term);
  }

  Tensors replay_noting(const Tensors& inputs, std::vector<Sides>& noted) const {
    const auto note = [&](const WideNode& site, const Tensors& operands, const Record& record) {
      Tensors results = record(operands);
      if (is_probed(site.node)) noted.push_back({operands, results});
      return results;
    };
    return Widening{.around = note}.replay(subject_.graph, inputs);
  }

  Tensors probe(const WideNode& site, Tensors operands, const Record& record) {
    const Node& node = site.node;
    if (!is_probed(node)) return record(operands);
    const Sides& high = high_[visited_];
    const Sides& low = low_[visited_++];
    probes_.push_back({site.place});
    SparseTensors moves(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_float(operands[i].dtype())) continue;
      operands[i] = tap(operands[i], "operand");  // which has the adjoint of this use alone
      moves[i] = move_between(high.operands[i], low.operands[i]);
      watch(operands[i], *moves[i], {probes_.size(), true});
    }
    Tensors results = record(operands);
    const auto watch_results = [&] {
      for (size_t i = 0; i < results.size(); ++i) {
        if (is_float(results[i].dtype()))
          watch(results[i], move_between(high.results[i], low.results[i]), {probes_.size(), false});
      }
    };
    if (node.op == Op::stop_gradient && moves[0]) results[0] = results[0] + zero_;
    watch_results();
    if (node.op != Op::custom_call || !custom_op_of(node)->jvp || !custom_op_of(node)->vjp)
      return results;

    probes_.push_back({site.place, /*is_forward=*/true});
    watch_results();
    const SparseTensors tangents =
        push_forward_through(scratch_graph(node, "", types_of(operands), record), operands, moves);
    for (size_t i = 0; i < results.size(); ++i) {
      if (tangents[i]) watch(results[i], *tangents[i], {probes_.size(), true});
    }
    return results;
  }

  // For each Slopes, a vector with its members, of which the last two are squared.
  Tensors sums_of_terms(const Tensors& values, const SparseTensors& adjoints) const {
    std::vector<Tensors> sums(probes_.size() + 1, Tensors(4, zeros({}, f64)));
    for (size_t i = 0; i < terms_.size(); ++i) {
      const Term& term = terms_[i];
      const bool is_given = gives_gradients() && term.slopes == 0 && term.is_by_rule;
      const std::optional<Tensor> adjoint = is_given ? values[2 * i] : adjoints[2 * i];
      if (!adjoint) continue;
      const auto add = [&](size_t member, const Tensor& terms) {
        sums[term.slopes][member] += sum(terms);
      };
      const Tensor terms = *adjoint * values[2 * i + 1];
      add(term.is_by_rule ? 0 : 1, terms);
      add(2, square(terms));
      if (!term.is_by_rule) add(3, square(*adjoint * finite_part(values[2 * i])));
    }
    Tensors outputs;
    for (const Tensors& members : sums) outputs.push_back(stack(members));
    return outputs;
  }

  const GradientSubject& subject_;
  bool of_all_nodes_;
  std::vector<RuleProbe>& probes_;
  Trace trace_{Trace::Kind::root};
  Tensor size_;  // of the step
  Tensor zero_;  // Adding it gives a value an adjoint, even if no derivative reaches that.
  std::vector<Sides> high_;
  std::vector<Sides> low_;
  size_t visited_ = 0;
  Tensors watched_;
  std::vector<Term> terms_;
};

Graph slope_graph(const GradientSubject& subject, bool of_all_nodes,
                  std::vector<RuleProbe>& probes) {
  return SlopeGraph(subject, of_all_nodes, probes).build();
}

}  // namespace

SlopeProgram::SlopeProgram(const GradientSubject& subject, bool of_all_nodes,
                           const CompileOptions& options)
    : program_(compile_without_donation(slope_graph(subject, of_all_nodes, probes_), options)) {}

std::vector<Slopes> SlopeProgram::run(Arrays inputs, const DifferenceStep& step) const {
  inputs.push_back(value_or_throw(Array::from_values({f64, {2}}, {step.size, step.shift})));
  inputs.push_back(make_key(0));
  std::vector<Slopes> all;
  for (const Array& output : run_to_host(program_, inputs)) {
    const std::vector<double> sums = reals_of(output);
    all.push_back({sums[0], sums[1], std::sqrt(sums[2]), std::sqrt(sums[3])});
  }
  return all;
}

}  // namespace plait::internal
