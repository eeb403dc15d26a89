#include "plait/examples/gpt2/record.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "plait/examples/support.h"

namespace gpt2 {
namespace {

using namespace plait;
using examples::check;

// SplitMix64, seeded with the CRC-32 of a tensor's name, as in make_record.py.
class RandomBits {
 public:
  explicit RandomBits(const std::string& name)
      : state_(crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size())) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

 private:
  uint64_t state_;
};

// Bit k of an element's random number is its sign in projection k.
Summary summarize(const std::string& name, const Array& array) {
  RandomBits bits(name);
  double squares = 0;
  std::array<double, 256> sum_by_signs = {};
  for (const double value : check(array.to_vector<float>())) {
    squares += value * value;
    sum_by_signs[bits.next() % sum_by_signs.size()] += value;
  }
  Summary summary = {.norm = std::sqrt(squares)};
  for (size_t k = 0; k < summary.projections.size(); ++k) {
    for (size_t signs = 0; signs < sum_by_signs.size(); ++signs) {
      summary.projections[k] += (signs >> k & 1) != 0 ? sum_by_signs[signs] : -sum_by_signs[signs];
    }
  }
  return summary;
}

double relative_error(const Summary& actual, const Summary& expected) {
  if (std::isnan(actual.norm)) return std::numeric_limits<double>::infinity();
  double squares = 0;
  for (size_t k = 0; k < actual.projections.size(); ++k) {
    squares += std::pow(actual.projections[k] - expected.projections[k], 2);
  }
  const double estimate = std::sqrt(squares / static_cast<double>(actual.projections.size()));
  return std::max(std::abs(actual.norm - expected.norm), estimate) / expected.norm;
}

RecordedTensor read_tensor(std::istream& words) {
  RecordedTensor tensor;
  int rank = 0;
  words >> rank;
  for (int64_t size = 0; rank > 0 && words >> size; --rank) tensor.shape.push_back(size);
  words >> tensor.weight_norm >> tensor.gradient.norm;
  for (double& projection : tensor.gradient.projections) words >> projection;
  return tensor;
}

}  // namespace

Record read_record(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("Cannot open the record " + path);
  const std::runtime_error malformed(path + " is not a record that make_record.py printed.");
  Record record;
  std::vector<int64_t> tokens;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string kind;
    if (!(words >> kind) || kind == "#") continue;
    if (kind == "tokens") {
      tokens.assign(std::istream_iterator<int64_t>(words), {});
    } else if (kind == "loss" && words >> record.loss) {
      continue;
    } else if (std::string name; kind == "tensor" && words >> name) {
      record.tensors[name] = read_tensor(words);
      if (!words) throw std::runtime_error(malformed);
    } else {
      throw std::runtime_error(malformed);
    }
  }
  if (tokens.empty() || record.loss <= 0 || record.tensors.empty())
    throw std::runtime_error(malformed);
  record.tokens = check(Array::from_values({i64, {std::ssize(tokens)}}, tokens));
  return record;
}

Arrays generate_weights(const Record& record) {
  Arrays weights;
  for (const auto& [name, tensor] : record.tensors) {
    const TensorType type = {f32, tensor.shape};
    const bool is_norm_scale = type.rank() == 1 && name.ends_with(".weight");
    RandomBits bits(name);
    std::vector<double> values(type.num_elements());
    for (double& value : values) {
      value =
          (static_cast<double>(bits.next() >> 48) / 32768 - 1) * 3 / 16 + (is_norm_scale ? 1 : 0);
    }
    weights[name] = check(Array::from_values(type, values));
  }
  return weights;
}

void check_weights(const Record& record, const Arrays& weights) {
  const auto refuse = [](const std::string& difference) {
    throw std::runtime_error("The record is of other weights: " + difference +
                             ".\nMake one for these with make_record.py, and give it as --record.");
  };
  for (const auto& [name, tensor] : record.tensors) {
    if (!weights.contains(name)) refuse("these have no " + name);
  }
  for (const auto& [name, weight] : weights) {
    if (!record.tensors.contains(name)) refuse("it has no " + name);
    const RecordedTensor& tensor = record.tensors.at(name);
    if (weight.shape() != tensor.shape) refuse(name + " has another shape");
    const bool same_norm = std::abs(summarize(name, weight).norm / tensor.weight_norm - 1) < 1e-7;
    if (!same_norm) refuse(name + " has other values");
  }
}

std::map<std::string, double> gradient_errors(const Record& record, const Arrays& gradients) {
  std::map<std::string, double> errors;
  for (const auto& [name, tensor] : record.tensors) {
    errors[name] = relative_error(summarize(name, gradients.at(name)), tensor.gradient);
  }
  return errors;
}

}  // namespace gpt2
