// The routines work in place, so each launch begins by copying its operand.
#include "plait/exec/cuda/libraries/cusolver/linalg.h"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>
#include <utility>

#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/cusolver/session.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait::internal::cuda {
namespace {

using Kind = LinalgCall::Kind;
using Arguments = std::span<void*>;

constexpr int64_t kAlignment = 256;
constexpr int64_t kBlasWorkspace = int64_t{4} << 20;
constexpr int64_t kThreads = 128;
// The batched routines put the matrix in an axis of the grid that is this long.
constexpr int64_t kMaxAtOnce = 32768;
constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

// A piece of the workspace.
template <class T>
struct Piece {
  T* in(void* workspace) const {
    return reinterpret_cast<T*>(static_cast<char*>(workspace) + offset);
  }

  int64_t offset = 0;
};

// A call is done in turns of one matrix, or of many if it is batched. All but the arguments is
// settled when it is planned, so that a launch makes no handle and loads no kernel.
template <class T>
class Planner {
 public:
  Planner(const LinalgCall& call, std::shared_ptr<SolverSession> session)
      : call_(call),
        session_(std::move(session)),
        is_batched_(call.is_batched_on_cuda()),
        at_once_(static_cast<int>(is_batched_ ? std::min(call.batch, kMaxAtOnce) : 1)),
        m_(static_cast<int>(call.m)),
        n_(static_cast<int>(call.n)),
        k_(std::min(m_, n_)) {}

  LinalgPlan plan() {
    switch (call_.kind) {
      case Kind::cholesky:
        return cholesky();
      case Kind::triangular_solve:
        return triangular_solve();
      case Kind::lu:
        return lu();
      case Kind::pivot_order:
        return pivot_order();
      case Kind::qr:
        return qr();
      case Kind::eigh:
        return eigh();
      case Kind::svd:
        return svd();
    }
    fail_internal("a call of cuSOLVER has no kind.");
  }

 private:
  static constexpr T kType = 0;
  static constexpr bool kIsSingle = std::is_same_v<T, float>;

  // One turn of a launch.
  struct Turn {
    // Where the turn starts in an argument that has `each` elements for each matrix.
    template <class Element = T>
    Element* at(size_t argument, int64_t each) const {
      return static_cast<Element*>(arguments[argument]) + first * each;
    }

    void copy(T* target, const T* source, int64_t each) const {
      check(cudaMemcpyAsync(target, source, count * each * sizeof(T), cudaMemcpyDeviceToDevice,
                            stream),
            "copying a matrix");
    }

    // The first `kept` elements of each of `runs` runs of `length`, to runs of `new_length`.
    void copy_runs(T* target, int64_t new_length, const T* source, int64_t length, int64_t kept,
                   int64_t runs) const {
      check(cudaMemcpy2DAsync(target, new_length * sizeof(T), source, length * sizeof(T),
                              kept * sizeof(T), runs, cudaMemcpyDeviceToDevice, stream),
            "copying part of a matrix");
    }

    // The parameters are pointers and i64s.
    template <class... Parameters>
    void launch(cudaKernel_t kernel, int64_t items, Parameters... parameters) const {
      static_assert(((sizeof(Parameters) == sizeof(int64_t)) && ...));
      std::array<void*, 1 + sizeof...(Parameters)> addresses = {&items, &parameters...};
      check(launch_kernel(kernel, ceil_div(items, kThreads), kThreads, addresses.data(), 0, stream),
            "launching a kernel for cuSOLVER");
    }

    Arguments arguments;
    void* workspace;
    cudaStream_t stream;
    int64_t first;
    int count;
  };

  template <class Element = T>
  Piece<Element> reserve(int64_t count) {
    const int64_t bytes = std::max<int64_t>(count, 1) * static_cast<int64_t>(sizeof(Element));
    return {std::exchange(bytes_, bytes_ + ceil_div(bytes, kAlignment) * kAlignment)};
  }

  // What a routine's bufferSize says. It is given no memory, which it does not read.
  template <class Query>
  static int size_from(const Query& query) {
    int size = 0;
    check(query(&size), "sizing cuSOLVER's workspace");
    return size;
  }

  // These two return functions from a turn to a handle that is ready for it.
  auto solver() {
    return [handle = session_->solver()](const Turn& turn) {
      check(solver_api().cusolverDnSetStream(handle, turn.stream), "giving cuSOLVER a stream");
      return handle;
    };
  }
  auto blas() {
    return [handle = session_->blas(), room = reserve<char>(kBlasWorkspace)](const Turn& turn) {
      check(blas_api().cublasSetStream_v2(handle, turn.stream), "giving cuBLAS a stream");
      check(blas_api().cublasSetWorkspace_v2(handle, room.in(turn.workspace), kBlasWorkspace),
            "giving cuBLAS a workspace");
      return handle;
    };
  }

  // Returns a function that lists a turn's matrices in two batches, and gives both lists.
  auto lister() {
    return [kernel = session_->kernel(SolverKernel::pointers), lists = reserve<T*>(2 * at_once_)](
               const Turn& turn, const T* a, int64_t a_each, const T* b, int64_t b_each) {
      constexpr int64_t kSize = sizeof(T);
      T** first = lists.in(turn.workspace);
      turn.launch(kernel, turn.count, first, a, a_each * kSize, b, b_each * kSize);
      return std::pair(first, first + turn.count);
    };
  }

  template <class Body>
  LinalgPlan in_turns(const Body& body, bool capturable = true) const {
    return {static_cast<size_t>(bytes_),
            [body, session = session_, batch = call_.batch, at_once = int64_t{at_once_}](
                Arguments arguments, void* workspace, cudaStream_t stream) {
              for (int64_t first = 0; first < batch; first += at_once) {
                body(Turn{arguments, workspace, stream, first,
                          static_cast<int>(std::min(at_once, batch - first))});
              }
            },
            capturable};
  }

  LinalgPlan cholesky() {
    const auto copied = [each = call_.n * call_.n](const Turn& turn) {
      turn.copy(turn.at(1, each), turn.at(0, each), each);
      return turn.at(1, each);
    };
    if (is_batched_) {
      return in_turns([copied, handle = solver(), list = lister(), n = n_](const Turn& turn) {
        T* a = copied(turn);
        T** matrices = list(turn, a, int64_t{n} * n, a, 0).first;
        check(solver_api().potrfBatched(kType, handle(turn), kLower, n, matrices, n,
                                        turn.template at<int>(2, 1), turn.count),
              "potrfBatched");
      });
    }
    const int size = size_from([&](int* result) {
      return solver_api().potrf_bufferSize(kType, session_->solver(), kLower, n_, nullptr, n_,
                                           result);
    });
    return in_turns(
        [copied, handle = solver(), work = reserve(size), size, n = n_](const Turn& turn) {
          T* a = copied(turn);
          check(solver_api().potrf(kType, handle(turn), kLower, n, a, n, work.in(turn.workspace),
                                   size, turn.template at<int>(2, 1)),
                "potrf");
        });
  }

  // cuBLAS sees a row-major matrix as its transpose, and A X = B is X' A' = B'.
  LinalgPlan triangular_solve() {
    const bool a_by_rows = call_.row_major[0];
    const bool b_by_rows = call_.row_major[1];
    const cublasSideMode_t side = b_by_rows ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT;
    const cublasFillMode_t fill = call_.lower != a_by_rows ? kLower : CUBLAS_FILL_MODE_UPPER;
    const cublasOperation_t op = a_by_rows != b_by_rows ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasDiagType_t diagonal = call_.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    const int rows = b_by_rows ? n_ : m_;
    const int columns = b_by_rows ? m_ : n_;
    const int64_t a_each = call_.m * call_.m;
    const int64_t b_each = call_.m * call_.n;
    const auto copied = [b_each](const Turn& turn) {
      turn.copy(turn.at(2, b_each), turn.at(1, b_each), b_each);
      return turn.at(2, b_each);
    };
    static constexpr T kOne = 1;
    const int m = m_;
    if (is_batched_) {
      return in_turns([=, handle = blas(), list = lister()](const Turn& turn) {
        const auto [a, b] = list(turn, turn.at(0, a_each), a_each, copied(turn), b_each);
        check(blas_api().trsmBatched(kType, handle(turn), side, fill, op, diagonal, rows, columns,
                                     &kOne, a, m, b, rows, turn.count),
              "trsmBatched");
      });
    }
    return in_turns([=, handle = blas()](const Turn& turn) {
      T* b = copied(turn);
      check(blas_api().trsm_v2(kType, handle(turn), side, fill, op, diagonal, rows, columns, &kOne,
                               turn.at(0, a_each), m, b, rows),
            "trsm");
    });
  }

  LinalgPlan lu() {
    const int m = m_;
    const int n = n_;
    const int k = k_;
    const int64_t each = call_.m * call_.n;
    const auto copied = [each](const Turn& turn) {
      turn.copy(turn.at(1, each), turn.at(0, each), each);
      return turn.at(1, each);
    };
    const Piece<int> info = reserve<int>(at_once_);
    if (is_batched_) {
      return in_turns([=, handle = blas(), list = lister()](const Turn& turn) {
        T* a = copied(turn);
        T** matrices = list(turn, a, each, a, 0).first;
        check(blas_api().getrfBatched(kType, handle(turn), n, matrices, n,
                                      turn.template at<int>(2, k), info.in(turn.workspace),
                                      turn.count),
              "getrfBatched");
      });
    }
    const int size = size_from([&](int* result) {
      return solver_api().getrf_bufferSize(kType, session_->solver(), m, n, nullptr, m, result);
    });
    return in_turns([=, handle = solver(), work = reserve(size)](const Turn& turn) {
      T* a = copied(turn);
      check(solver_api().getrf(kType, handle(turn), m, n, a, m, work.in(turn.workspace),
                               turn.template at<int>(2, k), info.in(turn.workspace)),
            "getrf");
    });
  }

  LinalgPlan pivot_order() {
    at_once_ = static_cast<int>(std::min(call_.batch, kMaxAtOnce));
    return in_turns([kernel = session_->kernel(SolverKernel::pivot_order), m = call_.m,
                     k = call_.n](const Turn& turn) {
      turn.launch(kernel, turn.count * m, turn.template at<int>(0, k), turn.template at<int>(1, m),
                  m, k);
    });
  }

  // R gets the reflectors too, below its diagonal.
  LinalgPlan qr() {
    const int m = m_;
    const int n = n_;
    const int k = k_;
    const int width = call_.full ? m : k;
    const int64_t each = call_.m * call_.n;
    const int64_t q_each = call_.m * width;
    const Piece<T> packed = reserve(at_once_ * each);
    const Piece<T> scales = reserve(int64_t{at_once_} * k);
    const auto write_r = [=](const Turn& turn) {
      turn.copy_runs(turn.at(2, int64_t{width} * n), width, packed.in(turn.workspace), m, width,
                     int64_t{turn.count} * n);
    };
    if (is_batched_) {
      cudaKernel_t reflect =
          session_->kernel(kIsSingle ? SolverKernel::reflect_f32 : SolverKernel::reflect_f64);
      return in_turns([=, handle = blas(), list = lister()](const Turn& turn) {
        T* a = packed.in(turn.workspace);
        T* tau = scales.in(turn.workspace);
        turn.copy(a, turn.at(0, each), each);
        const auto [matrices, taus] = list(turn, a, each, tau, k);
        int bad_parameter = 0;
        check(blas_api().geqrfBatched(kType, handle(turn), m, n, matrices, m, taus, &bad_parameter,
                                      turn.count),
              "geqrfBatched");
        if (bad_parameter != 0) fail_internal("geqrfBatched refuses parameter ", -bad_parameter);
        write_r(turn);
        turn.launch(reflect, int64_t{turn.count} * width, a, tau, turn.at(1, q_each), int64_t{m},
                    int64_t{n}, int64_t{width});
      });
    }
    const int size = std::max(
        size_from([&](int* result) {
          return solver_api().geqrf_bufferSize(kType, session_->solver(), m, n, nullptr, m, result);
        }),
        size_from([&](int* result) {
          return solver_api().orgqr_bufferSize(kType, session_->solver(), m, width, k, nullptr, m,
                                               nullptr, result);
        }));
    return in_turns(
        [=, handle = solver(), work = reserve(size), info = reserve<int>(1)](const Turn& turn) {
          T* a = packed.in(turn.workspace);
          T* tau = scales.in(turn.workspace);
          T* q = turn.at(1, q_each);
          turn.copy(a, turn.at(0, each), each);
          check(solver_api().geqrf(kType, handle(turn), m, n, a, m, tau, work.in(turn.workspace),
                                   size, info.in(turn.workspace)),
                "geqrf");
          write_r(turn);
          if (width > k)
            check(cudaMemsetAsync(q, 0, q_each * sizeof(T), turn.stream), "clearing Q");
          turn.copy(q, a, int64_t{m} * k);
          check(solver_api().orgqr(kType, handle(turn), m, width, k, q, m, tau,
                                   work.in(turn.workspace), size, info.in(turn.workspace)),
                "orgqr");
        },
        /*capturable=*/false);
  }

  // Runs `body`, and then makes NaNs of the values, in `argument`, of the matrices that it failed
  // on.
  template <class Body>
  LinalgPlan iterating(size_t argument, const Body& body) {
    cudaKernel_t mark =
        session_->kernel(kIsSingle ? SolverKernel::mark_f32 : SolverKernel::mark_f64);
    return in_turns(
        [body, argument, mark, info = reserve<int>(at_once_), k = int64_t{k_}](const Turn& turn) {
          T* values = turn.at(argument, k);
          body(turn, values, info.in(turn.workspace));
          turn.launch(mark, turn.count * k, info.in(turn.workspace), values, k);
        },
        /*capturable=*/false);
  }

  LinalgPlan eigh() {
    const int n = n_;
    const cusolverEigMode_t job =
        call_.needs_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
    syevjInfo_t options = is_batched_ ? session_->syevj_options() : nullptr;
    const int size = size_from([&](int* result) {
      return is_batched_ ? solver_api().syevjBatched_bufferSize(kType, session_->solver(), job,
                                                                kLower, n, nullptr, n, nullptr,
                                                                result, options, at_once_)
                         : solver_api().syevd_bufferSize(kType, session_->solver(), job, kLower, n,
                                                         nullptr, n, nullptr, result);
    });
    return iterating(
        1, [=, handle = solver(), room = reserve(size)](const Turn& turn, T* values, int* info) {
          const int64_t each = int64_t{n} * n;
          T* a = turn.at(2, each);
          T* work = room.in(turn.workspace);
          turn.copy(a, turn.at(0, each), each);
          if (options != nullptr) {
            check(solver_api().syevjBatched(kType, handle(turn), job, kLower, n, a, n, values, work,
                                            size, info, options, turn.count),
                  "syevjBatched");
          } else {
            check(solver_api().syevd(kType, handle(turn), job, kLower, n, a, n, values, work, size,
                                     info),
                  "syevd");
          }
        });
  }

  // m is at least n.
  LinalgPlan svd() {
    const int m = m_;
    const int n = n_;
    const bool needs_vectors = call_.needs_vectors;
    const int64_t each = call_.m * call_.n;
    const int64_t u_each = call_.m * (call_.full ? m : n);
    const int64_t v_each = call_.n * n;
    const auto copied = [each, room = reserve(at_once_ * each)](const Turn& turn) {
      turn.copy(room.in(turn.workspace), turn.at(0, each), each);
      return room.in(turn.workspace);
    };
    if (is_batched_) {
      const cusolverEigMode_t job =
          needs_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
      gesvdjInfo_t options = session_->gesvdj_options();
      const int size = size_from([&](int* result) {
        return solver_api().gesvdjBatched_bufferSize(kType, session_->solver(), job, m, n, nullptr,
                                                     m, nullptr, nullptr, m, nullptr, n, result,
                                                     options, at_once_);
      });
      const int64_t square = call_.m * m;
      return iterating(
          2, [=, handle = solver(), work = reserve(size), full_u = reserve(at_once_ * square)](
                 const Turn& turn, T* values, int* info) {
            T* a = copied(turn);
            T* u = full_u.in(turn.workspace);
            check(solver_api().gesvdjBatched(kType, handle(turn), job, m, n, a, m, values, u, m,
                                             turn.at(3, v_each), n, work.in(turn.workspace), size,
                                             info, options, turn.count),
                  "gesvdjBatched");
            if (needs_vectors)
              turn.copy_runs(turn.at(1, u_each), u_each, u, square, u_each, turn.count);
          });
    }
    const signed char job = !needs_vectors ? 'N' : call_.full ? 'A' : 'S';
    const int size = size_from([&](int* result) {
      return solver_api().gesvd_bufferSize(kType, session_->solver(), m, n, result);
    });
    return iterating(2, [=, handle = solver(), work = reserve(size), unconverged = reserve(n)](
                            const Turn& turn, T* values, int* info) {
      T* a = copied(turn);
      check(solver_api().gesvd(kType, handle(turn), job, job, m, n, a, m, values,
                               turn.at(1, u_each), m, turn.at(3, v_each), n,
                               work.in(turn.workspace), size, unconverged.in(turn.workspace), info),
            "gesvd");
    });
  }

  const LinalgCall& call_;
  std::shared_ptr<SolverSession> session_;
  bool is_batched_;
  int at_once_;
  int m_;
  int n_;
  int k_;
  int64_t bytes_ = 0;
};

}  // namespace

LinalgPlan plan_linalg(const LinalgCall& call, std::shared_ptr<SolverSession>& session) {
  const bool has_square = call.full || call.kind == Kind::triangular_solve;
  if (call.m * std::max(call.n, has_square ? call.m : 0) > std::numeric_limits<int>::max()) {
    fail_with(absl::StatusCode::kUnimplemented,
              "cuSOLVER takes no matrix of 2^31 elements or more, as [", call.m, ",", call.n,
              "] needs.");
  }
  if (session == nullptr) session = SolverSession::lease();
  return call.dtype == f64 ? Planner<double>(call, session).plan()
                           : Planner<float>(call, session).plan();
}

}  // namespace plait::internal::cuda
