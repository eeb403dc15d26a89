// Seeded random programs that invite the planner's optimisations, and near misses of them.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/support/arrays.h"

namespace plait::test {

// The choices and the inputs of one program.
class Dice {
 public:
  // Without `arguments`, it collects the arrays that the program asks for.
  Dice(uint64_t seed, const std::vector<Tensor>* arguments)
      : random_(seed), arguments_(arguments) {}

  int64_t below(int64_t limit) { return random_.below(limit); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  std::vector<int64_t> permutation(int64_t size);

  Tensor input(const TensorType& type, double low = -1, double high = 1);
  const Arrays& arrays() const { return arrays_; }

 private:
  Random random_;
  const std::vector<Tensor>* arguments_;
  size_t next_ = 0;
  Arrays arrays_;
};

using Recipe = std::vector<Tensor> (*)(Dice&);

struct RandomCase {
  RandomCase(Recipe recipe, uint64_t seed);

  Graph graph;
  Arrays inputs;
};

// Norms and weighted sums of a model's per-sample gradients.
std::vector<Tensor> per_sample_model(Dice& dice);
// The same sums over batched products and scatters that are written by hand.
std::vector<Tensor> batched_terms(Dice& dice);
// Matrices of one type that go through kernels, products, scatters and loops.
std::vector<Tensor> matrix_updates(Dice& dice);
// The same, large enough to lodge in outputs.
std::vector<Tensor> large_matrix_updates(Dice& dice);
// Attention on parts of one projection, and its gradients.
std::vector<Tensor> packed_attention(Dice& dice);

}  // namespace plait::test
