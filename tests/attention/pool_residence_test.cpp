// Which of the cache's memory is resident, as the system reports it.
#include "attention/cpu/pool_residence.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "compute/cpu/runtime/memory.h"
#include "tests/compute/workers.h"
#include "tests/support/catch.h"

namespace oriel::cpu {
namespace {

TEST_CASE(
    "a step's blocks are resident when it starts, and the next step's once threads are idle") {
  const PoolLayout layout{.cache = {.groups = {{}}, .page_size = 16, .blocks = 31},
                          .block_bytes = kHugePage};
  const Buffer pool = allocate_host(layout.pool_bytes());
  if (madvise(pool.data(), kHugePage, MADV_POPULATE_WRITE) != 0) {
    WARN("skipped: this kernel cannot populate memory");
    return;
  }
  const auto resident_blocks = [&] {
    const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    std::vector<unsigned char> pages(pool.bytes() / page_bytes);
    REQUIRE(mincore(pool.data(), pool.bytes(), pages.data()) == 0);
    return std::ranges::count(pages, 1) * page_bytes / kHugePage;
  };
  ThreadPool threads(2);
  PoolResidence residence(threads, layout, pool.data(), 3 * 16);
  CHECK(resident_blocks() == 3);

  std::byte& written = pool.data()[9 * kHugePage];
  written = std::byte{7};
  residence.prepare_for(std::array{BlockId{7}, BlockId{2}});
  CHECK(resident_blocks() >= 9);
  CHECK(eventually([&] { return resident_blocks() == 11 && sleeping_workers() == 1; }));
  CHECK(written == std::byte{7});

  residence.prepare_for(std::array{BlockId{30}});
  CHECK(eventually([&] { return resident_blocks() == 32; }));
}

}  // namespace
}  // namespace oriel::cpu
