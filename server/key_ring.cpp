#include "server/key_ring.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <span>

namespace oriel {
namespace {

std::array<unsigned char, SHA256_DIGEST_LENGTH> sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

// It depends on the key alone, so pages on disk outlast a change to the list. No client's own salt
// can start as it does, even on a later server that has no keys, since 0xFF is never in UTF-8.
std::string salt_of(const std::string& key) {
  const auto digest = sha256("oriel cache salt\n" + key);
  return '\xFF' + fmt::format("{:02x}", fmt::join(std::span(digest).first(16), ""));
}

}  // namespace

KeyRing::KeyRing(const AccessOptions& options) : has_api_keys_(!options.api_keys.empty()) {
  const auto add = [&](const std::string& key, std::string label) {
    const Digest digest = sha256(key);
    if (std::ranges::count(keys_, digest, &Key::digest) > 0) return;
    // With no API keys, the admin is one of the public.
    keys_.push_back({digest, has_api_keys_ ? static_cast<int>(keys_.size()) : 0, std::move(label),
                     has_api_keys_ && !options.share_cache ? salt_of(key) : "",
                     key == options.admin_key});
  };
  for (std::size_t i = 0; i < options.api_keys.size(); ++i) {
    add(options.api_keys[i], std::to_string(i + 1));
  }
  if (options.admin_key) add(*options.admin_key, "admin");
  if (keys_.size() == 1) keys_[0].admin = true;
  if (has_api_keys_) tenants_ = static_cast<int>(keys_.size());
}

std::optional<Caller> KeyRing::find(std::string_view key) const {
  if (key.empty() || keys_.empty()) return std::nullopt;
  const Digest digest = sha256(key);
  std::size_t number = 0;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const bool same = CRYPTO_memcmp(digest.data(), keys_[i].digest.data(), digest.size()) == 0;
    number += (i + 1) * static_cast<std::size_t>(same);
  }
  if (number == 0) return std::nullopt;
  const Key& found = keys_[number - 1];
  return Caller{found.tenant, found.label, found.salt, found.admin, found.admin || !has_api_keys_};
}

}  // namespace oriel
