// Chooses among builds of a loop at run time, so that one binary runs on any x86-64 and still uses
// wide vectors.
#pragma once

#include <cstdint>

namespace plait::internal {

// Each includes those before it. Other architectures have only the baseline.
enum class InstructionSet : uint8_t { baseline, avx2, avx512 };

inline InstructionSet best_instruction_set() {
#ifdef __x86_64__
  __builtin_cpu_init();  // This may run before the program's constructors.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return __builtin_cpu_supports("avx512f") ? InstructionSet::avx512 : InstructionSet::avx2;
  }
#endif
  return InstructionSet::baseline;
}

}  // namespace plait::internal

// Compiles a function for these features, with all that it calls inlined. A -m flag for the whole
// file would also apply to shared inline functions, which the linker may then give to any caller.
#ifdef __x86_64__
#define PLAIT_COMPILE_FOR(features) [[gnu::target(features), gnu::flatten]]
#else
#define PLAIT_COMPILE_FOR(features)
#endif
