// Finds added tokens, which are matched whole before the text is split: the leftmost first, and of
// those the longest. A position costs at most the length of the longest token.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "step/types.h"

namespace oriel {

struct AddedToken {
  static constexpr std::size_t kMaxLength = 1024;

  std::string content;
  Token token = kNoToken;
  bool special = false;
  bool single_word = false;  // Not next to a letter, a digit or an underscore.
  bool lstrip = false;       // Takes the white space before it along.
  bool rstrip = false;
  bool normalized = false;  // Looked for, in its normalized form, in normalized text.
};

class AddedTokenFinder {
 public:
  // Looks for `token` as `spelling`.
  void add(std::string_view spelling, const AddedToken& token);

  // Appends the tokens that it finds to `out`, and calls `visit`, in order, with each stretch of
  // text between them. Unless `parse_special`, a special token is left in the text.
  void split(std::string_view text, bool parse_special, std::vector<Token>& out,
             const std::function<void(std::string_view)>& visit) const;

  // The same, but it asks `accepts` about each token that it finds, with where it begins and ends,
  // and hands over the accepted ones, with the offset of their end.
  using Accepts = std::function<bool(const AddedToken&, std::size_t, std::size_t)>;
  void split(std::string_view text, const Accepts& accepts,
             const std::function<void(Token, std::size_t)>& take,
             const std::function<void(std::string_view)>& visit) const;

 private:
  struct Node {
    char byte = 0;
    std::uint32_t first_child = 0;
    std::uint32_t sibling = 0;
    int token = -1;  // Index in tokens_ of the one that ends here.
  };
  struct Found {
    const AddedToken* token = nullptr;
    std::size_t end = 0;
  };

  [[nodiscard]] std::uint32_t child(std::uint32_t node, char byte) const;
  [[nodiscard]] Found longest_at(std::string_view text, std::size_t begin) const;

  std::vector<AddedToken> tokens_;
  std::vector<Node> nodes_{1};              // A trie. Node 0 stands for none.
  std::array<std::uint32_t, 256> roots_{};  // By first byte.
};

}  // namespace oriel
