#include "compute/cuda/collectives/nccl_collectives.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "compute/cuda/collectives/barrier.h"
#include "compute/cuda/collectives/nccl_library.h"
#include "compute/cuda/experts/routing_kernels.h"
#include "compute/device_call.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

constexpr int kOldestNccl = 21800;  // 2.18.
// An ordered sum gathers this many values from each rank at a time.
constexpr int kGatheredValues = 1 << 20;

void check_nccl(const NcclLibrary& nccl, NcclStatus status, const char* action) {
  if (status == NcclStatus::kSuccess) return;
  throw Error(std::string("NCCL failed to ") + action + ": " + nccl.status_string(status) +
              "; set NCCL_DEBUG=WARN to see why");
}

class NcclRank final : public Collectives {
 public:
  NcclRank(const NcclLibrary& nccl, CudaDevice& device, int ranks, std::shared_ptr<Barrier> barrier)
      : nccl_(nccl), device_(device), ranks_(ranks), barrier_(std::move(barrier)) {
    NcclRank::order_sums(false);
  }
  NcclRank(const NcclRank&) = delete;
  NcclRank& operator=(const NcclRank&) = delete;

  ~NcclRank() override {
    const DeviceCall call;
    if (aborting_.joinable()) aborting_.join();
    end(nccl_.destroy);
  }

  void adopt(ncclComm* communicator) { communicator_ = communicator; }

  void sum(Tensor values) override {
    expect(values.type == device_.activation_type() && values.stride == values.cols &&
               values.cols % 4 == 0,
           "ranks sum whole rows of the activation type");
    const std::size_t count = std::size_t{1} * values.rows * values.cols;
    const NcclType type = values.type == DType::kF16 ? NcclType::kF16 : NcclType::kBF16;
    if (gathered_.data() != nullptr) return sum_in_order(values, count, type);
    queue("sum across the GPUs", [&](cudaStream_t stream) {
      return nccl_.all_reduce(values.data, values.data, count, type, NcclOperation::kSum,
                              communicator_, stream);
    });
  }

  void order_sums(bool ordered) override {
    device_.make_current();
    if (!ordered && !device_.options().deterministic) {
      gathered_ = {};
    } else if (gathered_.data() == nullptr) {
      gathered_ =
          device_.memory().allocate(size_of(device_.activation_type()) * ranks_ * kGatheredValues);
    }
  }

  // An all-reduce kernel spins until every rank has launched its own. Meanwhile, a call that waits
  // for every GPU, as an allocation or a kernel's loading may, would deadlock.
  void launch_together(const std::function<void()>& launch) override {
    barrier_->arrive_and_wait();
    launch();
    barrier_->arrive_and_wait();
  }

  [[nodiscard]] bool on_all_ranks(bool holds) override { return barrier_->arrive_and_wait(holds); }

  void check_link() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || communicator_ == nullptr) return;
    NcclStatus link = NcclStatus::kSuccess;
    check_nccl(nccl_, nccl_.link_status(communicator_, &link), "report its state");
    check_nccl(nccl_, link, "reach the other GPUs");
  }

  // ncclCommAbort stops the kernels at once, but may not return until the other ranks have aborted
  // too and the graphs are destroyed. So it runs on its own thread.
  void abort() override {
    barrier_->close();
    std::call_once(aborted_, [this] { aborting_ = std::thread([this] { end(nccl_.abort); }); });
  }

 private:
  template <typename Collective>
  void queue(const char* action, Collective collective) {
    CUstream_st* const stream = device_.stream().handle();
    launch_together([&] {
      std::unique_lock lock(mutex_, std::defer_lock);
      const DeviceCall call;
      lock.lock();
      if (communicator_ == nullptr) throw Error("another GPU has failed");
      check_nccl(nccl_, collective(stream), action);
    });
  }

  // NCCL's order of summation depends on the buffer's size and on a value's place in it. To be
  // deterministic, each rank all-gathers the terms and adds them in rank order in fp32.
  void sum_in_order(Tensor values, std::size_t count, NcclType type) {
    for (std::size_t done = 0; done < count; done += kGatheredValues) {
      const int size = static_cast<int>(std::min<std::size_t>(kGatheredValues, count - done));
      const Tensor piece{static_cast<std::byte*>(values.data) + done * size_of(values.type),
                         values.type, 1, size, size};
      queue("gather from the GPUs", [&](cudaStream_t stream) {
        return nccl_.all_gather(piece.data, gathered_.data(), size, type, communicator_, stream);
      });
      sum_pairs(device_.stream(), {gathered_.data(), values.type, ranks_, size, size}, ranks_,
                piece);
    }
  }

  void end(NcclStatus (*how)(ncclComm*)) noexcept {
    std::unique_lock lock(mutex_);
    ncclComm* const ending = std::exchange(communicator_, nullptr);
    lock.unlock();
    if (ending == nullptr) return;
    device_.make_current();
    if (const NcclStatus status = how(ending); status != NcclStatus::kSuccess) {
      std::fprintf(stderr, "NCCL failed to stop: %s\n", nccl_.status_string(status));
    }
  }

  NcclLibrary nccl_;
  CudaDevice& device_;
  int ranks_;
  std::shared_ptr<Barrier> barrier_;
  Buffer gathered_;   // Empty unless sums are ordered.
  std::mutex mutex_;  // One thread at a time may use a communicator.
  ncclComm* communicator_ = nullptr;
  std::once_flag aborted_;
  std::thread aborting_;
};

}  // namespace

std::vector<std::unique_ptr<Collectives>> connect_gpus(std::span<CudaDevice* const> devices) {
  const NcclLibrary nccl = load_nccl();
  int version = 0;
  check_nccl(nccl, nccl.version(&version), "give its version");
  if (version < kOldestNccl) {
    throw Error("--tensor-parallel-size needs NCCL 2.18 or later, but its version code is " +
                std::to_string(version) + "; update it");
  }
  const int count = static_cast<int>(devices.size());
  const auto barrier = std::make_shared<Barrier>(count);
  std::vector<std::unique_ptr<Collectives>> ranks;
  std::vector<int> gpus;
  for (CudaDevice* const device : devices) {
    ranks.push_back(std::make_unique<NcclRank>(nccl, *device, count, barrier));
    gpus.push_back(device->gpu().index);
  }
  std::vector<ncclComm*> communicators(count);
  const DeviceCall call;
  check_nccl(nccl, nccl.open_all(communicators.data(), count, gpus.data()), "connect the GPUs");
  for (int i = 0; i < count; ++i) static_cast<NcclRank&>(*ranks[i]).adopt(communicators[i]);
  return ranks;
}

}  // namespace oriel::cuda
