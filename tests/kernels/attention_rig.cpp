#include "tests/kernels/attention_rig.h"

#include <algorithm>
#include <numeric>

#include "compute/noise.h"
#include "config/error.h"

namespace oriel::checks {
namespace {

constexpr int kMostSequences = 8;
constexpr float kHeadEpsilon = 0.1F;
constexpr std::byte kNan{0xff};

// Weights and outputs are each rounded to 16 bits, and values reach 3.
Tolerance attention_tolerance(DType type) {
  return type == DType::kF16 ? Tolerance{3e-3, 0} : Tolerance{2.4e-2, 0};
}

}  // namespace

// Scores spread by about 2, so that a single key too many or too few shows.
AttentionRig::AttentionRig(Trial& trial, AttentionCase settings)
    : trial_(trial),
      case_(std::move(settings)),
      scale_(2 / std::sqrt(static_cast<float>(case_.head_size))),
      gains_{random_numbers(1, case_.head_size, DType::kF32),
             random_numbers(2, case_.head_size, DType::kF32)} {
  std::vector<AttentionShape> shapes;
  shapes.reserve(case_.windows.size());
  for (const Position window : case_.windows) {
    shapes.push_back({case_.heads, case_.kv_heads, case_.head_size, window});
  }
  layout_ = plan_pool_layout(shapes, case_.page_size);
  const int unused = static_cast<int>(case_.unused_bytes / layout_.block_bytes);
  int used = 0;
  for (const Group& group : layout_.cache.groups) {
    used += group.blocks_per_page * (case_.most_tokens / case_.page_size + 2 * kMostSequences);
  }
  layout_.cache.blocks = unused + used;
  for (int i = 1; i <= used; ++i) free_blocks_.push_back(BlockId{unused + i});
  std::ranges::sort(free_blocks_, {}, [](BlockId block) { return mix_bits(raw(block)); });

  Device& device = trial.device();
  pool_ = device.allocate(layout_.pool_bytes());
  device.fill(pool_.data(), layout_.block_bytes, kNan);
  device.fill(pool_.data() + (unused + 1) * layout_.block_bytes, used * layout_.block_bytes, kNan);
  attention_ = trial.backend().make_attention(
      layout_, pool_.data(), {case_.most_tokens, kMostSequences, case_.most_tokens});
}

PageId AttentionRig::new_page(int group) {
  const PageId page{++pages_made_[group]};
  plan_.mappings.push_back({group, page, static_cast<int>(plan_.mapped_blocks.size())});
  for (int i = 0; i < layout_.cache.groups[group].blocks_per_page; ++i) {
    expect(!free_blocks_.empty(), "a check keeps to its most_tokens");
    plan_.mapped_blocks.push_back(free_blocks_.back());
    free_blocks_.pop_back();
  }
  return page;
}

int AttentionRig::fork(int parent, Position length) {
  Sequence child = sequences_[parent];
  child.length = length;
  for (Numbers& stored : child.stored) stored.resize(length * 2 * case_.kv_heads * case_.head_size);
  for (int group = 0; group < std::ssize(layout_.cache.groups); ++group) {
    std::vector<PageId>& pages = child.pages[group];
    pages.resize((length + case_.page_size - 1) / case_.page_size);
    if (length % case_.page_size == 0) continue;
    const PageId copy = new_page(group);
    plan_.copies.push_back({group, pages.back(), copy, length % case_.page_size});
    pages.back() = copy;
  }
  sequences_.push_back(std::move(child));
  return static_cast<int>(sequences_.size()) - 1;
}

void AttentionRig::repeat(int index, int times) {
  const auto lengthen = [&](auto& values) {
    const auto once = values;
    for (int i = 1; i < times; ++i) values.insert(values.end(), once.begin(), once.end());
  };
  Sequence& sequence = sequences_[index];
  sequence.length *= times;
  std::ranges::for_each(sequence.pages, lengthen);
  std::ranges::for_each(sequence.stored, lengthen);
}

void AttentionRig::step(const std::vector<Advance>& advances) {
  std::vector<std::vector<PageId>> rows;
  for (const auto [index, tokens] : advances) {
    if (index >= std::ssize(sequences_)) sequences_.resize(index + 1);
    Sequence& sequence = sequences_[index];
    sequence.stored.resize(case_.windows.size());
    Chunk chunk{.begin = sequence.length, .end = sequence.length + tokens};
    for (int group = 0; group < std::ssize(layout_.cache.groups); ++group) {
      std::vector<PageId>& pages = sequence.pages[group];
      while (std::ssize(pages) * case_.page_size < chunk.end) pages.push_back(new_page(group));
      const int behind = layout_.cache.groups[group].first_visible(chunk.begin) / case_.page_size;
      std::fill_n(rows.emplace_back(pages).begin(), behind, kNullPage);
      chunk.rows[group] = rows.back();
    }
    plan_.chunks.push_back(chunk);
  }
  attention_->begin_step(plan_);
  for (int layer = 0; layer < std::ssize(case_.windows); ++layer) attend(layer, advances);
  for (const auto [index, tokens] : advances) sequences_[index].length += tokens;
  plan_ = {};
}

void AttentionRig::attend(int layer, const std::vector<Advance>& advances) {
  const DType type = trial_.type();
  const int query_cols = case_.heads * case_.head_size;
  const int cols = query_cols + 2 * case_.kv_heads * case_.head_size;
  int rows = 0;
  for (const Advance& advance : advances) rows += advance.tokens;
  Numbers qkv = random_numbers(++seed_, std::size_t{1} * rows * cols, type);
  Numbers rotary = random_numbers(++seed_, rows * case_.rotated, DType::kF32, 0.7F);

  AttentionLayer settings{layer, scale_, case_.soft_cap};
  if (case_.head_norms) {
    settings.query_norm = {NormKind::kRms, kHeadEpsilon, trial_.array(gains_[0])};
    settings.key_norm = {NormKind::kRms, kHeadEpsilon, trial_.array(gains_[1])};
  }
  const Tensor out = trial_.tensor(type, rows, query_cols, {}, 8);
  attention_->attend(settings, trial_.tensor(type, rows, cols, qkv),
                     trial_.tensor(DType::kF32, rows, case_.rotated, rotary), out);
  const Numbers results = trial_.read(out);
  outputs_.insert(outputs_.end(), results.begin(), results.end());

  std::size_t row = 0;
  Numbers expected;
  for (const auto [index, tokens] : advances) {
    Sequence& sequence = sequences_[index];
    for (int i = 0; i < tokens; ++i, ++row) {
      const std::span<float> heads = std::span(qkv).subspan(row * cols, cols);
      prepare_heads(heads, std::span(rotary).subspan(row * case_.rotated, case_.rotated));
      sequence.stored[layer].insert(sequence.stored[layer].end(), heads.begin() + query_cols,
                                    heads.end());
      if ((tokens - 1 - i) % case_.compare_every != 0) continue;
      expected.clear();
      append_reference(layer, sequence, sequence.length + i, heads, expected);
      trial_.compare(std::span(results).subspan(row * query_cols, query_cols), expected,
                     attention_tolerance(type),
                     "layer " + std::to_string(layer) + ", sequence " + std::to_string(index) +
                         ", position " + std::to_string(sequence.length + i));
    }
  }
}

// Norms and rotates one token's queries and keys, and rounds them as the card stores them.
void AttentionRig::prepare_heads(std::span<float> qkv, std::span<const float> rotary) const {
  const std::size_t pairs = rotary.size() / 2;
  for (int head = 0; head < case_.heads + case_.kv_heads; ++head) {
    const std::span<float> x = qkv.subspan(head * case_.head_size, case_.head_size);
    if (case_.head_norms) {
      const double squares = std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
      const double scale = 1 / std::sqrt(squares / case_.head_size + kHeadEpsilon);
      const Numbers& gain = gains_[head < case_.heads ? 0 : 1];
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = x[i] * scale * gain[i];
    }
    for (std::size_t i = 0; i < pairs; ++i) {
      const float first = x[i];
      x[i] = first * rotary[i] - x[pairs + i] * rotary[pairs + i];
      x[pairs + i] = x[pairs + i] * rotary[i] + first * rotary[pairs + i];
    }
    for (float& value : x) value = rounded(trial_.type(), value);
  }
}

void AttentionRig::append_reference(int layer, const Sequence& sequence, Position position,
                                    std::span<const float> queries, Numbers& out) const {
  const std::size_t size = case_.head_size;
  const std::size_t kv_cols = case_.kv_heads * size;
  const Position window = case_.windows[layer];
  for (int head = 0; head < case_.heads; ++head) {
    const float* const query = &queries[head * size];
    const std::size_t kv_head = head / (case_.heads / case_.kv_heads);
    std::vector<double> sums(size);
    double total = 0;
    for (Position p = 0; p <= position; ++p) {
      if (window > 0 && position - p >= window) continue;
      const float* const key = &sequence.stored[layer][2 * kv_cols * p + kv_head * size];
      double score = scale_ * std::inner_product(query, query + size, key, 0.0);
      if (case_.soft_cap > 0) score = case_.soft_cap * std::tanh(score / case_.soft_cap);
      const double weight = std::exp(score);
      total += weight;
      for (std::size_t i = 0; i < size; ++i) sums[i] += weight * key[kv_cols + i];
    }
    for (const double sum : sums) out.push_back(sum / total);
  }
}

}  // namespace oriel::checks
