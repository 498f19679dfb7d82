// The three kinds of number that every layer exchanges. They are distinct types, so that one
// cannot be passed for another.
#pragma once

#include <cstdint>
#include <type_traits>

namespace oriel {

// An id in the model's vocabulary.
enum class Token : std::int32_t {};
inline constexpr Token kNoToken{-1};

// A token's index in its sequence, which is also the number of tokens before it.
using Position = std::int32_t;

// A page of one group. Ids of different groups are unrelated.
enum class PageId : std::int32_t {};

// One of the equal pieces of the cache's memory. A page is made of blocks.
enum class BlockId : std::int32_t {};

// What a row names where it has no page. It is made of the null block, and is never written.
inline constexpr PageId kNullPage{0};
inline constexpr BlockId kNullBlock{0};

template <typename Id>
  requires std::is_enum_v<Id>
constexpr std::underlying_type_t<Id> raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

}  // namespace oriel
