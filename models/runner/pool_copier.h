// The BlockCopier of one or more pools with the same block ids, one for each rank. In host memory a
// block is each pool's part in turn. Copies are gathered into batches, in which neighbours merge.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "models/runner/pool_memory.h"
#include "step/block_copier.h"
#include "step/plan.h"

namespace oriel {

class PoolCopier final : public BlockCopier {
 public:
  // The pools must outlive it.
  explicit PoolCopier(std::vector<PoolMemory*> pools);

  [[nodiscard]] std::size_t block_bytes() const override { return block_bytes_; }
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) override;
  CopyId copy_out(BlockId from, std::byte* to) override;
  CopyId copy_in(const std::byte* from, BlockId to) override;
  [[nodiscard]] bool finished(CopyId copy) override;
  void abandon(CopyId copy) noexcept override;
  void drain() noexcept override;

  [[nodiscard]] std::span<PoolMemory* const> pools() const { return pools_; }
  // Returns the most blocks that every pool can grow to.
  [[nodiscard]] int most_blocks() const;

  // Starts the copies that have been asked for. It must come before each step. Once any copy has
  // failed to start or to be ordered, it throws that failure every time.
  void start();
  // Makes the devices' work from now on wait for the started copies that read these blocks.
  void before_writing(std::span<const BlockId> blocks);
  // Moves blocks within each pool, once all other copies and steps have ended, and waits for that.
  // No block may be both a source and a target.
  void move(std::span<const BlockMove> moves);

 private:
  // The copies in one direction.
  class Lane {
   public:
    Lane(std::span<PoolMemory* const> pools, CopyDirection direction);

    // Returns the batch that it joins.
    std::uint64_t add(std::size_t pool, const ByteCopy& copy);
    void start();
    [[nodiscard]] bool has_finished(std::uint64_t batch);
    void hold_devices_for(std::uint64_t batch);
    void wait();

   private:
    struct Part {
      PoolMemory* pool;
      std::unique_ptr<CopyQueue> queue;  // Made when it is first needed.
      std::vector<ByteCopy> batch;
    };

    CopyDirection direction_;
    std::vector<Part> parts_;
    std::uint64_t started_ = 0;
    std::uint64_t finished_ = 0;
    std::uint64_t held_ = 0;
  };

  template <typename Action>
  void keep_failure_of(Action action) noexcept;

  std::vector<PoolMemory*> pools_;
  std::size_t block_bytes_ = 0;
  Lane out_;
  Lane in_;
  std::vector<std::uint64_t> last_read_;  // For each block, the last batch that copies it out.
  std::vector<BlockId> targets_;          // The blocks that the next batch of copies in will write.
  std::exception_ptr failure_;
};

}  // namespace oriel
