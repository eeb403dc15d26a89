// MPI is opened on first use, and its few calls are declared here for both of its binary
// interfaces: Open MPI's, and the one that MPICH shares with Intel MPI and others. So the build
// needs no MPI, and one binary runs under either.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "plait/graph/core/type.h"

namespace plait::internal {

// What mpirun has told this process.
struct Launch {
  int ranks = 1;
  int rank_on_machine = 0;
  bool is_open_mpi = false;
};

// Fails if a launcher that Plait cannot join through has started several processes.
std::optional<Launch> find_launch();

class MpiLibrary {
 public:
  // A pointer in Open MPI and an int in MPICH. On a little-endian machine this passes for either,
  // and receives either if it starts as zero.
  using Handle = uintptr_t;
  using Status = std::array<int64_t, 8>;  // larger than both of theirs

  // Loads and initialises it, unless the program has. Fails if it cannot.
  static const MpiLibrary& get(const Launch& launch);

  // Throws unless `code` is success.
  void check(int code) const;
  Handle datatype(DType dtype) const;

  // Whether threads may call it at the same time.
  bool is_thread_safe = false;
  // Whether Plait has initialised it, and so must finalise it.
  bool is_ours = false;

  Handle world = 0;
  Handle sum = 0;
  Handle byte = 0;
  Handle errors_return = 0;
  int any_source = 0;

  int (*finalize)() = nullptr;
  int (*finalized)(int* flag) = nullptr;
  int (*comm_rank)(Handle comm, int* rank) = nullptr;
  int (*comm_size)(Handle comm, int* size) = nullptr;
  int (*comm_idup)(Handle comm, Handle* copy, Handle* request) = nullptr;
  int (*comm_set_errhandler)(Handle comm, Handle handler) = nullptr;
  int (*iallreduce)(const void* source, void* target, int count, Handle type, Handle op,
                    Handle comm, Handle* request) = nullptr;
  int (*iallgather)(const void* source, int count, Handle type, void* target, int target_count,
                    Handle target_type, Handle comm, Handle* request) = nullptr;
  int (*ireduce_scatter_block)(const void* source, void* target, int count, Handle type, Handle op,
                               Handle comm, Handle* request) = nullptr;
  int (*isend)(const void* source, int count, Handle type, int rank, int tag, Handle comm,
               Handle* request) = nullptr;
  int (*iprobe)(int rank, int tag, Handle comm, int* flag, Status* status) = nullptr;
  int (*recv)(void* target, int count, Handle type, int rank, int tag, Handle comm,
              Status* status) = nullptr;
  int (*test)(Handle* request, int* flag, Status* status) = nullptr;

 private:
  explicit MpiLibrary(const Launch& launch);

  void* symbol(const char* name) const;
  void find_constants();
  void initialise();

  void* library_ = nullptr;
  std::array<Handle, 5> number_types_ = {};  // f32, f64, i32, u32, i64
  int (*error_string_)(int code, char* text, int* length) = nullptr;
};

}  // namespace plait::internal
