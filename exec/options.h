#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "plait/exec/communicator.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/device.h"

namespace plait {

class Allocator;

// In both modes, all readers of a value see the same bits, and reductions and composites are
// computed in f32 or wider.
enum class Numerics : uint8_t {
  exact,    // every node's result is rounded to its type, fused or not
  relaxed,  // may keep more precision than the graph asks for, but keeps a user's casts
};

// cuda(0) if this build has CUDA and the machine a usable GPU, and otherwise cpu().
Device default_device();

struct CompileOptions {
  Device device = default_device();
  Numerics numerics = Numerics::exact;
  // Lets f32 products and convolutions round their operands to TF32 on CUDA.
  bool allow_tf32 = false;
  // These two change only speed. Turn them off to narrow down a fault.
  bool fuse = true;
  bool use_cuda_graphs = true;
  // Further optimisations to turn off, by the names in docs/execution.md.
  std::set<std::string> disable = {};
  // Threads on the CPU. 0 means one for each core.
  int threads = 0;
  // Inputs whose memory a run takes for outputs of the same types, by name. A name also stands for
  // a tree: {{"arg0", "out.0"}} puts "out.0.bias" in the place of "arg0.bias". After a run, a
  // donated Array and its copies are spent: using one is an error.
  std::map<std::string, std::string> donate = {};
  // On CUDA, gives the same bits on every run and in every process, given the same kind of GPU and
  // the same libraries. The CPU always does.
  bool deterministic = false;
  // Where runs go unless they name a stream. By default, one that the device's programs share.
  Stream stream = {};
  // Gives the program its intermediate values, workspaces and outputs, and on CUDA its constants.
  std::shared_ptr<Allocator> allocator = nullptr;
  // The ranks that a program with collectives runs on.
  Communicator communicator = {};
  // Sums over the ranks are sent as soon as this many bytes of them are ready.
  int64_t bucket_bytes = 16 << 20;
  // How many programs a `jit` function keeps, and how many plans a program with named sizes. Each
  // drops the one that was used longest ago.
  int cached_programs = 64;
  // The most bytes that a run may need for its inputs, outputs, constants and intermediate values
  // together. The planner recomputes values and splits a batch into chunks to stay within it, or
  // else says how many it needs. 0 means no limit.
  int64_t memory_budget = 0;
};

}  // namespace plait
