#include "server/fingerprint.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>
#include <set>
#include <system_error>

namespace oriel {
namespace {

std::string stamp_of(const std::filesystem::path& file) {
  std::error_code missing;
  const auto time = std::filesystem::last_write_time(file, missing).time_since_epoch().count();
  return fmt::format("{} {} {};", file.filename().string(),
                     std::filesystem::file_size(file, missing), time);
}

template <typename... Values>
std::string spelled(const std::optional<Values>&... values) {
  return (... + (values ? fmt::format("{};", *values) : std::string(";")));
}

}  // namespace

std::string system_fingerprint(const std::filesystem::path& folder, const ServeOptions& options,
                               std::string_view arithmetic) {
  std::set<std::string> stamps;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    if (entry.is_regular_file(unreadable)) stamps.insert(stamp_of(entry.path()));
  }
  const ChatOptions& chat = options.chat;
  if (chat.chat_template) stamps.insert(stamp_of(*chat.chat_template));

  const GenerationOptions& defaults = options.generation;
  const SamplingDefaults& sampling = defaults.sampling;
  const std::string text = fmt::format(
      "{} {} {} {} {}", ORIEL_VERSION, fmt::join(stamps, ""), arithmetic,
      spelled(options.max_seq_len, chat.template_date, chat.tool_call_parser, chat.reasoning_parser,
              sampling.temperature, sampling.top_p, sampling.top_k, sampling.min_p,
              sampling.repetition_penalty, defaults.max_output_tokens),
      defaults.template_arguments);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return fmt::format("fp_{:02x}", fmt::join(digest.begin(), digest.begin() + 8, ""));
}

}  // namespace oriel
