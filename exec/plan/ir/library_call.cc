#include "plait/exec/plan/ir/library_call.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "plait/graph/builtin_calls.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/custom_signature.h"

namespace plait::internal {
namespace {

using absl::StrCat;

bool runs_on(const Gemm& call, const Target& target) {
  return !call.adds_bias ||
         (target.is_gpu() && is_half(call.dtype) && call.batch == 1 && call.n % 8 == 0);
}

LibraryCall sizes_of(Gemm call) {
  call.result_dtype = call.dtype;
  call.lhs = call.rhs = {};
  return call;
}

std::string describe(const Gemm& call) {
  return StrCat("gemm ", to_string(call.dtype),
                call.result_dtype == call.dtype ? "" : " to " + to_string(call.result_dtype), " ",
                bracketed(Ints{call.batch, call.m, call.n, call.k}),
                call.adds_bias ? " + bias" : "");
}

bool runs_on(const Convolution& call, const Target& target) {
  return target.is_gpu() && call.dtype != f64 && call.stride.size() <= 3 &&
         (call.dtype != bf16 || target.is_ampere_or_later());
}

LibraryCall sizes_of(const Convolution& call) { return call; }

std::string describe(const Convolution& call) {
  return StrCat("cudnn ", to_string(call.dtype), " ", bracketed(call.input), " * ",
                bracketed(call.weight));
}

bool runs_on(const Attention& call, const Target& target) {
  return target.is_ampere_or_later() && is_half(call.dtype) && call.width % 8 == 0 &&
         call.value_width % 8 == 0;
}

LibraryCall sizes_of(Attention call) {
  call.query = call.key = call.value = call.output = {};
  call.query_gradient = call.key_gradient = call.value_gradient = call.output_gradient = {};
  return call;
}

std::string describe(const Attention& call) {
  return StrCat("cudnn ", to_string(call.dtype), " ",
                bracketed(Ints{call.batch, call.heads, call.queries, call.keys, call.width}));
}

bool runs_on(const Fft& /*call*/, const Target& /*target*/) { return true; }

LibraryCall sizes_of(const Fft& call) { return call; }

std::string describe(const Fft& call) {
  return StrCat(call.form.inverse ? "i" : "", call.form.is_real ? "rfft " : "fft ",
                to_string(call.dtype), " ", call.batch, " x ", bracketed(call.form.lengths));
}

bool runs_on(const LinalgCall& /*call*/, const Target& /*target*/) { return true; }

LibraryCall sizes_of(LinalgCall call) {
  call.row_major.clear();
  return call;
}

std::string describe(const LinalgCall& call) {
  constexpr std::array kNames = {"cholesky", "triangular_solve", "lu", "pivot_order", "qr", "eigh",
                                 "svd"};
  return StrCat(kNames.at(static_cast<size_t>(call.kind)), " ", to_string(call.dtype), " ",
                bracketed(Ints{call.batch, call.m, call.n}), call.needs_vectors ? "" : " values");
}

// Only a back end looks the name up, so any process can show the plan.
bool runs_on(const CustomCall& /*call*/, const Target& /*target*/) { return true; }

LibraryCall sizes_of(const CustomCall& call) { return call; }

std::string describe(const CustomCall& call) {
  return call.is_builtin() ? call.name.substr(kBuiltinPrefix.size()) + " kernel " +
                                 bracketed(call.signature->results[0].shape)
                           : "custom call " + call.name;
}

}  // namespace

bool CustomCall::is_builtin() const { return name.starts_with(kBuiltinPrefix); }

bool is_supported(const LibraryCall& call, const Target& target) {
  return std::visit([&](const auto& one) { return runs_on(one, target); }, call);
}

LibraryCall without_layouts(const LibraryCall& call) {
  return std::visit([](const auto& one) { return sizes_of(one); }, call);
}

std::string to_string(const LibraryCall& call) {
  return std::visit([](const auto& one) { return describe(one); }, call);
}

}  // namespace plait::internal
