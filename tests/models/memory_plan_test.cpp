#include "models/memory_plan.h"

#include <random>

#include "config/error.h"
#include "tests/support/catch.h"

namespace oriel {
namespace {

constexpr std::uint64_t kMiB = 1U << 20;
constexpr std::uint64_t kGiB = 1U << 30;

// gpt-oss at a context of 8192, from its published shapes. A token takes 2048 bytes in each layer,
// and half of the layers keep only a window.
MemoryNeeds gpt_oss(int layers, int experts) {
  const std::uint64_t token = std::uint64_t{2048} * layers;
  return {.weights = 2 * 1'158'266'880ULL + layers * (53'111'744ULL + 5762 * experts),
          .activations = 600 * kMiB,
          .experts = layers * experts,
          .expert_bytes = 13'236'480,
          .least_cache = 16 * token,
          .wanted_cache = token / 2 * (8192 + 2048),
          .useful_cache = 256 * 8192 * token};
}

const MemoryNeeds k20b = gpt_oss(24, 32);
const MemoryNeeds k120b = gpt_oss(36, 128);

// A card's context takes some of it.
FreeMemory card(std::uint64_t gib, std::uint64_t host_gib = 128) {
  return {host_gib * kGiB, gib * kGiB - 600 * kMiB};
}

std::uint64_t taken(const MemoryNeeds& needs, const MemoryPlan& plan) {
  return needs.weights + needs.activations + plan.cache +
         plan.cached_experts.value_or(needs.experts) * needs.expert_bytes;
}

TEST_CASE("experts that fit a card stay on it, and the cache takes the rest") {
  const auto [needs, gib] =
      GENERATE(table<MemoryNeeds, int>({{k20b, 80}, {k20b, 24}, {k120b, 80}}));
  const MemoryPlan plan = plan_memory(needs, card(gib), {});
  CHECK(!plan.cached_experts);
  CHECK(plan.cache > 8 * kGiB);
  CHECK(taken(needs, plan) < *card(gib).gpu);
  CHECK(taken(needs, plan) > *card(gib).gpu * 0.95);
  CHECK_THAT(plan.experts_note, ContainsSubstring("fused, since they fit"));
}

TEST_CASE("experts that do not fit are offloaded, and the hot ones get most of what is left") {
  const auto [needs, gib] =
      GENERATE(table<MemoryNeeds, int>({{k20b, 12}, {k120b, 24}, {k120b, 12}}));
  const MemoryPlan plan = plan_memory(needs, card(gib), {});
  REQUIRE(plan.cached_experts);
  CHECK(*plan.cached_experts * needs.expert_bytes > 2 * plan.cache);
  CHECK(plan.cache >= needs.wanted_cache);
  CHECK(taken(needs, plan) < *card(gib).gpu);
  CHECK(taken(needs, plan) > *card(gib).gpu * 0.9);
  CHECK_THAT(plan.experts_note, ContainsSubstring("offload, since the GPU is"));
}

TEST_CASE("a CPU box with 24 GiB holds gpt-oss-20b, and says how far it is from 120b") {
  const FreeMemory box{.host = 23 * kGiB};
  const MemoryPlan plan = plan_memory(k20b, box, {.moe_backend = MoeBackend::kOffload});
  CHECK(!plan.cached_experts);
  CHECK(plan.cache == (box.host - (taken(k20b, plan) - plan.cache)) / 2);
  CHECK_THROWS_WITH(plan_memory(k120b, box, {}),
                    ContainsSubstring("host memory is 38.4 GiB short"));
}

TEST_CASE("flags override the choice and the sizes") {
  CHECK(plan_memory(k20b, card(80), {.moe_backend = MoeBackend::kOffload}).cached_experts == 768);
  CHECK(plan_memory(k20b, card(12), {.moe_cache_size = kGiB}).cached_experts == 81);
  const MemoryPlan plan = plan_memory(k20b, card(24), {.kv_cache_size = 12 * kGiB});
  CHECK(plan.cache == 12 * kGiB);
  CHECK(plan.cached_experts < 768);
}

TEST_CASE("a refusal names the flag that would help") {
  const auto refusal = [](const MemoryNeeds& needs, FreeMemory free, const ServeOptions& options) {
    try {
      plan_memory(needs, free, options);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  CHECK_THAT(refusal(k20b, card(12), {.moe_backend = MoeBackend::kFused}),
             ContainsSubstring("use --moe-backend offload"));
  CHECK_THAT(refusal(k20b, card(24, 8), {.moe_backend = MoeBackend::kOffload}),
             ContainsSubstring("use --moe-backend fused"));
  CHECK_THAT(refusal(k20b, card(12), {.kv_cache_size = 10 * kGiB}),
             ContainsSubstring("lower --kv-cache-size"));
  CHECK_THAT(refusal(k20b, card(12), {.moe_cache_size = 9 * kGiB}),
             ContainsSubstring("lower --moe-cache-size"));
  CHECK_THAT(refusal(k20b, card(5), {}), ContainsSubstring("lower --max-prefill-length"));
  CHECK_THAT(refusal(k20b, card(4), {}), ContainsSubstring("use --device cpu"));
  CHECK_THAT(refusal(k120b, card(24, 32), {}), ContainsSubstring("host memory is 25.8 GiB short"));
  CHECK_THAT(refusal(k20b, card(24, 8), {.kv_cache_size = 12 * kGiB}),
             ContainsSubstring("lower --kv-cache-size"));
  CHECK(plan_memory(k20b, card(15), {.moe_backend = MoeBackend::kFused}).to_grow_cache ==
        "use --moe-backend offload");
}

TEST_CASE("a context that cannot be had does not take the room of every hot expert") {
  MemoryNeeds needs = k20b;
  needs.wanted_cache = 4 * kGiB;
  CHECK(plan_memory(needs, card(8), {}).cached_experts > 100);
}

TEST_CASE("whatever is free, a plan fits it and can run a request, or there is none") {
  std::mt19937_64 random(1);
  int plans = 0;
  for (int i = 0; i < 1000; ++i) {
    const MemoryNeeds& needs = i % 2 == 0 ? k20b : k120b;
    FreeMemory free{.host = random() % (100 * kGiB)};
    if (i % 5 != 0) free.gpu = random() % (i % 7 == 0 ? 8 * kGiB : 80 * kGiB);
    try {
      const MemoryPlan plan =
          plan_memory(needs, free, {.moe_backend = static_cast<MoeBackend>(i % 3)});
      REQUIRE(taken(needs, plan) <= free.gpu.value_or(free.host));
      REQUIRE(plan.cache >= needs.least_cache);
      REQUIRE((!plan.cached_experts || needs.all_experts() <= free.host));
      ++plans;
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), ContainsSubstring(" short: "));
    }
  }
  CHECK(plans > 300);
  CHECK(plans < 900);
}

}  // namespace
}  // namespace oriel
