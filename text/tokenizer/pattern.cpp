#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <utility>

#include "config/error.h"
#include "text/tokenizer/regex_dialect.h"

namespace oriel {
namespace {

// Only a repeated group takes stack for each repeat. This is address space until it is used.
constexpr std::size_t kMaxJitStack = std::size_t{256} << 20;

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

// What one thread needs in order to match.
struct Workspace {
  Workspace() {
    if (!data || !context) throw std::bad_alloc();
    // The default limit counts backtracking steps, which a long enough run of spaces exceeds.
    pcre2_set_match_limit(context.get(), std::numeric_limits<std::uint32_t>::max());
  }

  std::unique_ptr<pcre2_match_data, FreeWith<pcre2_match_data_free>> data{
      pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, FreeWith<pcre2_match_context_free>> context{
      pcre2_match_context_create(nullptr)};
};

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view source) {
    const std::string translated = oniguruma_to_pcre2(source);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                              &error, &offset, nullptr));
    if (!code_) throw Error(fmt::format("the regex {:?} is wrong: {}", source, describe(error)));
    // Where the system forbids executable memory, the interpreter gives the same matches.
    compiled_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
  }

  [[nodiscard]] std::optional<Match> find(std::string_view text, std::size_t from) const {
    thread_local const Workspace workspace;
    const auto run = [&] {
      return (compiled_ ? pcre2_jit_match : pcre2_match)(
          code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
          PCRE2_NO_UTF_CHECK, workspace.data.get(), workspace.context.get());
    };
    int result = run();
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
      const std::unique_ptr<pcre2_jit_stack, FreeWith<pcre2_jit_stack_free>> stack(
          pcre2_jit_stack_create(std::size_t{1} << 20, kMaxJitStack, nullptr));
      pcre2_jit_stack_assign(workspace.context.get(), nullptr, stack.get());
      result = run();
      pcre2_jit_stack_assign(workspace.context.get(), nullptr, nullptr);
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0)
      throw Error("the tokenizer's regex cannot split this text: " + describe(result));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(workspace.data.get());
    return Match{offsets[0], offsets[1]};
  }

 private:
  std::unique_ptr<pcre2_code, FreeWith<pcre2_code_free>> code_;
  bool compiled_ = false;
};

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<const Regex>(source);
  return pattern;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, std::size_t from) const {
  if (text.empty()) return std::nullopt;
  if (regex_) return regex_->find(text, from);
  const std::size_t begin = text.find(literal_, from);
  if (begin == std::string_view::npos || literal_.empty()) return std::nullopt;
  return Match{begin, begin + literal_.size()};
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  std::size_t copied = 0;
  for_each_match(text, [&](Match match) {
    result += text.substr(copied, match.begin - copied);
    result += replacement;
    copied = match.end;
  });
  result += text.substr(copied);
  return result;
}

}  // namespace oriel
