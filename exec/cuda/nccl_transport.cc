// Collectives run on a stream of their own, beside the program's kernels.
#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/memory.h"
#include "plait/exec/cuda/nccl_link.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

using Kind = Collective::Kind;

constexpr char kWhat[] = "queuing a collective";

// With the highest priority, so that a collective does not queue behind a large kernel's blocks.
OwnedHandle<cudaStream_t> make_urgent_stream() {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), kWhat);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), kWhat);
  return OwnedHandle<cudaStream_t>(stream);
}

class NcclTransport final : public Transport {
 public:
  // The device must be current.
  explicit NcclTransport(const NcclJoin& join)
      : rank_(join.rank),
        ranks_(join.ranks),
        device_(join.device),
        side_link_(join.side_link),
        stream_(make_urgent_stream()),
        words_(
            allocate(Context::of(device_), ranks_ * sizeof(uint64_t), "a communicator", nullptr)),
        link_(join) {}

  ~NcclTransport() override {
    // First, since closing the GPUs' link may wait for ranks that are waiting on this one.
    if (side_link_ != nullptr) side_link_->leave("it has destroyed its communicator.");
    if (!process_is_exiting()) return;
    std::ignore = stream_.release();
    for (OwnedHandle<cudaEvent_t>& event : events_) std::ignore = event.release();
  }

  void start(const Collective& call, std::span<void* const> arguments, void* stream) override {
    cudaEvent_t event = event_for(call.slot);
    check(cudaEventRecord(event, static_cast<cudaStream_t>(stream)), kWhat);
    check(cudaStreamWaitEvent(stream_.get(), event), kWhat);
    link_.use("to start a collective", [&](const NcclApi& nccl, NcclApi::Comm comm) {
      int result = nccl.group_start();
      for (size_t i = 0; i < call.elements.size() && result == 0; ++i) {
        result = enqueue(nccl, comm, call, call.elements[i], arguments.subspan(2 * i, 2));
      }
      const int ended = nccl.group_end();
      return result != 0 ? result : ended;
    });
    check(cudaEventRecord(event, stream_.get()), kWhat);
  }

  void wait(const Collective& call, void* stream) override {
    check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event_for(call.slot)), kWhat);
  }

  std::vector<uint64_t> exchange(uint64_t word) override {
    link_.check();
    if (side_link_ != nullptr) return side_link_->exchange(word);
    const DeviceScope scope(device_);
    auto* all = static_cast<uint64_t*>(words_.get());
    cudaStream_t stream = stream_.get();
    check(cudaMemcpyAsync(all + rank_, &word, sizeof word, cudaMemcpyHostToDevice, stream), kWhat);
    link_.use("to reach the other ranks", [&](const NcclApi& nccl, NcclApi::Comm comm) {
      return nccl.all_gather(all + rank_, all, sizeof word, NcclApi::kByte, comm, stream);
    });
    // A copy to the host would wait inside the driver, where it could hold up an abort.
    check(cudaStreamSynchronize(stream), kWhat);
    link_.check();
    std::vector<uint64_t> words(ranks_);
    check(cudaMemcpyAsync(words.data(), all, ranks_ * sizeof word, cudaMemcpyDeviceToHost, stream),
          kWhat);
    check(cudaStreamSynchronize(stream), kWhat);
    return words;
  }

  void begin_run() override { link_.start_watching(); }

  void end_run() override {
    link_.stop_watching();
    link_.check();
  }

  void leave(const std::string& reason) noexcept override {
    if (side_link_ != nullptr) side_link_->leave(reason);
    link_.abort(absl::UnavailableError(reason));
    const DeviceScope scope(device_);
    ignore(cudaStreamSynchronize(stream_.get()));
  }

 private:
  cudaEvent_t event_for(size_t slot) {
    while (events_.size() <= slot) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), kWhat);
      events_.emplace_back(event);
    }
    return events_[slot].get();
  }

  int enqueue(const NcclApi& nccl, NcclApi::Comm comm, const Collective& call, size_t elements,
              std::span<void* const> pair) const {
    if (call.kind == Kind::all_gather) {
      return nccl.all_gather(pair[0], pair[1], elements * size_of(call.dtype), NcclApi::kByte, comm,
                             stream_.get());
    }
    const int type = NcclApi::datatype(call.dtype);
    if (call.kind == Kind::all_reduce) {
      return nccl.all_reduce(pair[0], pair[1], elements, type, NcclApi::kSum, comm, stream_.get());
    }
    return nccl.reduce_scatter(pair[0], pair[1], elements / ranks_, type, NcclApi::kSum, comm,
                               stream_.get());
  }

  int rank_;
  int ranks_;
  int device_;
  std::shared_ptr<Transport> side_link_;
  OwnedHandle<cudaStream_t> stream_;
  std::vector<OwnedHandle<cudaEvent_t>> events_;  // by slot
  DeviceMemory words_;                            // one for each rank
  NcclLink link_;
};

}  // namespace

int count_devices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  ignore(error);
  return error == cudaSuccess ? count : 0;
}

void wait_for_default_stream(int device) {
  Context& context = Context::of(device);
  context.wait(context.queue_of({}));
}

std::shared_ptr<Transport> make_nccl_transport(const NcclJoin& join) {
  const DeviceScope scope(Context::of(join.device).index());
  return std::make_shared<NcclTransport>(join);
}

}  // namespace plait::internal::cuda
