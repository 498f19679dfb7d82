// Stands in for NCCL. A collective holds its stream until every rank's has reached one, for ever if
// need be, and they must agree in kind, count, type and whether they were captured. Like a ring, a
// sum rounds at each rank and starts from one that depends on the count and the value's place.
// On the machine "nvswitch" it depends on the call too, as a sum in the switch does.
#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "compute/cuda/collectives/nccl_library.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/troubles.h"
#include "tests/kernels/half.h"

namespace oriel::emulator {

using cuda::NcclStatus;
using cuda::NcclType;

struct Clique {
  struct Signature {
    bool gathers;
    std::size_t count;
    NcclType type;
    bool captured;

    bool operator==(const Signature&) const = default;
  };
  struct Member {
    std::optional<Signature> waiting;
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    bool ended = false;
    bool sums_wrongly = false;
    NcclStatus link = NcclStatus::kSuccess;
  };

  std::vector<Member> members;
};

}  // namespace oriel::emulator

struct ncclComm {
  std::shared_ptr<oriel::emulator::Clique> clique;
  int rank;
  int gpu;
};

namespace oriel::emulator {
namespace {

constexpr std::size_t kValueBytes = 2;

void reduce_around_ring(const std::vector<Clique::Member>& members, Clique::Signature call) {
  const DType type = call.type == NcclType::kF16 ? DType::kF16 : DType::kBF16;
  const std::size_t ranks = members.size();
  static std::size_t calls = 0;
  const std::size_t turn = machine_has("nvswitch") ? ++calls / 7 : 0;
  const bool loses_a_term = std::ranges::any_of(members, &Clique::Member::sums_wrongly);
  for (std::size_t i = 0; i < call.count; ++i) {
    const std::size_t first = i * ranks / call.count + turn;
    float sum = 0;
    for (std::size_t step = 0; step < ranks; ++step) {
      const std::byte* const term = members[(first + step) % ranks].from + i * kValueBytes;
      if (loses_a_term && step == ranks - 1 && sum != 0) continue;
      sum = rounded(type, sum + read_number(type, term));
    }
    for (const Clique::Member& member : members)
      write_number(type, sum, member.to + i * kValueBytes);
  }
}

void complete_if_all_wait(std::vector<Clique::Member>& members) {
  const auto waits = [](const Clique::Member& one) {
    return one.waiting && !one.ended && one.link == NcclStatus::kSuccess;
  };
  if (!std::ranges::all_of(members, waits)) return;
  const Clique::Signature call = *members.front().waiting;
  if (std::ranges::count(members, call, &Clique::Member::waiting) != std::ssize(members)) {
    members.front().link = NcclStatus::kInvalidUsage;
    return;
  }
  const std::size_t bytes = call.count * kValueBytes;
  for (std::size_t rank = 0; rank < members.size() && call.gathers; ++rank) {
    for (const Clique::Member& member : members) {
      std::memmove(member.to + rank * bytes, members[rank].from, bytes);
    }
  }
  if (!call.gathers) reduce_around_ring(members, call);
  for (Clique::Member& member : members) member.waiting.reset();
}

NcclStatus queue_collective(bool gathers, const void* from, void* to, std::size_t count,
                            NcclType type, ncclComm* communicator, cudaStream_t stream) {
  const Turn turn(communicator->gpu);
  const auto clique = communicator->clique;
  Clique::Member* const me = &clique->members[communicator->rank];
  const std::size_t bytes = count * kValueBytes;
  if (!lies_in(Space::kGpu, from, bytes) ||
      !lies_in(Space::kGpu, to, bytes * (gathers ? clique->members.size() : 1))) {
    return NcclStatus::kInvalidArgument;
  }
  if (has_trouble(Trouble::kNccl)) return NcclStatus::kSystemError;
  const Clique::Signature call{gathers, count, type, is_capturing(stream)};
  const auto arrive = [=] {
    me->waiting = call;
    me->from = static_cast<const std::byte*>(from);
    me->to = static_cast<std::byte*>(to);
    me->sums_wrongly = has_trouble(Trouble::kNcclSum);
    if (has_trouble(Trouble::kLink)) me->link = NcclStatus::kSystemError;
    complete_if_all_wait(clique->members);
  };
  if (enqueue(stream, arrive) != cudaSuccess) return NcclStatus::kCudaError;
  hold_until(stream, [clique, me] { return !me->waiting || me->ended; });
  return NcclStatus::kSuccess;
}

NcclStatus open_communicators(ncclComm** communicators, int count, const int* gpus) {
  const Turn turn;
  if (has_trouble(Trouble::kNccl)) return NcclStatus::kSystemError;
  for (int rank = 0; rank < count; ++rank) {
    if (gpus[rank] >= gpu_count() || std::count(gpus, gpus + count, gpus[rank]) > 1) {
      return NcclStatus::kInvalidUsage;
    }
  }
  const auto clique = std::make_shared<Clique>();
  clique->members.resize(count);
  for (int rank = 0; rank < count; ++rank) {
    communicators[rank] = new ncclComm{clique, rank, gpus[rank]};
  }
  return NcclStatus::kSuccess;
}

NcclStatus abort_communicator(ncclComm* communicator) {
  const Turn turn;
  communicator->clique->members[communicator->rank].ended = true;
  delete communicator;
  return NcclStatus::kSuccess;
}

NcclStatus destroy_communicator(ncclComm* communicator) {
  const Turn turn(communicator->gpu);
  const cudaError_t status = finish_all_streams();
  abort_communicator(communicator);
  return status == cudaSuccess ? NcclStatus::kSuccess : NcclStatus::kCudaError;
}

}  // namespace
}  // namespace oriel::emulator

oriel::cuda::NcclLibrary oriel::cuda::load_nccl() {
  using namespace emulator;
  return {.version =
              [](int* code) {
                *code = machine_has("old-nccl") ? 21004 : 22809;
                return NcclStatus::kSuccess;
              },
          .open_all = open_communicators,
          .destroy = destroy_communicator,
          .abort = abort_communicator,
          .link_status =
              [](ncclComm* communicator, NcclStatus* status) {
                const Turn turn;
                *status = communicator->clique->members[communicator->rank].link;
                return NcclStatus::kSuccess;
              },
          .status_string =
              [](NcclStatus status) {
                if (status == NcclStatus::kCudaError) return "unhandled cuda error";
                return status == NcclStatus::kSystemError ? "unhandled system error"
                                                          : "invalid usage";
              },
          .all_reduce =
              [](const void* from, void* to, std::size_t count, NcclType type, NcclOperation,
                 ncclComm* communicator, cudaStream_t stream) {
                return queue_collective(false, from, to, count, type, communicator, stream);
              },
          .all_gather =
              [](const void* from, void* to, std::size_t count, NcclType type,
                 ncclComm* communicator, cudaStream_t stream) {
                return queue_collective(true, from, to, count, type, communicator, stream);
              }};
}
