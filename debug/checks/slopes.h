// The inputs move a little in a random direction, and so does every value. For a right rule, a
// node's results' moves, weighed by their adjoints, add up to the same as its operands' do. One
// backward pass thus tests the whole graph, and any number of nodes by themselves.
#pragma once

#include <cmath>
#include <vector>

#include "plait/debug/checks/node_walker.h"
#include "plait/debug/checks/place.h"

namespace plait::internal {

struct GradientSubject {
  Graph graph;
  std::vector<size_t> wrt;
  // For a graph that gives its first output's gradients: their positions, by `wrt`.
  std::vector<size_t> gradients;
};

struct DifferenceStep {
  double size;
  double shift = 0;  // of the point itself, off a kink such as that of relu at 0
};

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

struct RuleProbe {
  Place place;
  bool is_forward = false;  // of a custom call that has a rule for each mode
};

class SlopeProgram {
 public:
  // It probes the nodes with users' rules, or else all.
  SlopeProgram(const GradientSubject& subject, bool of_all_nodes, const CompileOptions& options);

  const std::vector<RuleProbe>& probes() const { return probes_; }
  // Those of the whole graph, and then of each probe.
  std::vector<Slopes> run(Arrays inputs, const DifferenceStep& step) const;

 private:
  std::vector<RuleProbe> probes_;
  Program program_;
};

}  // namespace plait::internal
