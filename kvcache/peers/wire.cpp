#include "kvcache/peers/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "config/error.h"

namespace oriel::peers {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array kMagic{'O', 'R', 'P', '1'};

template <typename... Values>
void put(std::string& out, const Values&... values) {
  (out.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

template <typename List>
void put_list(std::string& out, const List& list) {
  put(out, static_cast<std::uint32_t>(list.size()));
  out.append(reinterpret_cast<const char*>(list.data()), std::span(list).size_bytes());
}

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) throw Error("a peer's message is cut short");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  template <typename Value>
  Value get() {
    Value value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  bool get_flag() {
    const auto byte = get<std::uint8_t>();
    if (byte > 1) throw Error("a peer's message has a flag that is neither 0 nor 1");
    return byte == 1;
  }

  template <typename List>
  List get_list() {
    constexpr std::size_t kItemBytes = sizeof(typename List::value_type);
    const std::string_view bytes = take(get<std::uint32_t>() * kItemBytes);
    List list;
    list.resize(bytes.size() / kItemBytes);
    std::ranges::copy(bytes, reinterpret_cast<char*>(list.data()));
    return list;
  }

  std::vector<Token> get_tokens() {
    auto tokens = get_list<std::vector<Token>>();
    if (tokens.empty() || raw(std::ranges::min(tokens)) < 0) {
      throw Error("a peer's message has no tokens, or a negative one");
    }
    return tokens;
  }

  void check_magic() {
    if (get<std::array<char, kMagic.size()>>() == kMagic) return;
    throw Error("a peer's message is not one of this version of Oriel's");
  }

  void finish() const {
    if (!rest_.empty()) throw Error("a peer's message goes on past its end");
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

void put_body(std::string& out, const Ask& ask) {
  put(out, ask.from, ask.reusable, ask.waits);
  put_list(out, ask.salt);
  put_list(out, ask.tokens);
}

void put_body(std::string& out, const Fetch& fetch) {
  put(out, fetch.ticket);
  put_list(out, fetch.blocks);
}

void put_body(std::string& out, const Take& take) {
  put(out, take.tenant);
  put_list(out, take.salt);
  put_list(out, take.tokens);
}

}  // namespace

std::string write_message(const Message& message) {
  std::string out;
  put(out, kMagic, message.identity, message.sender,
      static_cast<std::uint8_t>(message.body.index()));
  std::visit([&](const auto& body) { put_body(out, body); }, message.body);
  return out;
}

Message read_message(std::string_view bytes) {
  WireReader in(bytes);
  in.check_magic();
  Message message{in.get<tiers::Digest>(), in.get<std::uint64_t>(), {}};
  switch (in.get<std::uint8_t>()) {
    case 0:
      message.body = Ask{in.get<Position>(), in.get<Position>(), in.get_flag(),
                         in.get_list<std::string>(), in.get_tokens()};
      break;
    case 1:
      message.body = Fetch{in.get<std::uint64_t>(), in.get_list<std::vector<BlockName>>()};
      break;
    case 2:
      message.body = Take{in.get<std::int32_t>(), in.get_list<std::string>(), in.get_tokens()};
      break;
    default:
      throw Error("a peer's message is of no known kind");
  }
  in.finish();
  return message;
}

std::string write_status(Status status) {
  std::string out;
  put(out, kMagic, status);
  return out;
}

Status read_status(std::string_view& reply) {
  WireReader in(reply);
  in.check_magic();
  const auto status = in.get<Status>();
  if (status > Status::kSelf) throw Error("a peer's reply has no known status");
  if (status != Status::kOk) in.finish();
  reply = in.rest();
  return status;
}

std::string write_offer(const Offer& offer) {
  std::string out = write_status(Status::kOk);
  put(out, offer.computing, offer.reach, offer.ticket);
  put_list(out, offer.pages);
  return out;
}

Offer read_offer(std::string_view bytes) {
  WireReader in(bytes);
  Offer offer{in.get_flag(), in.get<Position>(), in.get<std::uint64_t>(),
              in.get_list<std::vector<PageName>>()};
  in.finish();
  return offer;
}

void write_block(std::span<const std::byte> block, std::uint64_t seed, std::string& reply) {
  put(reply, tiers::checksum_of(block, seed));
  reply.append(reinterpret_cast<const char*>(block.data()), block.size());
}

std::vector<const char*> read_blocks(std::string_view bytes, std::size_t block_bytes,
                                     std::span<const std::uint64_t> seeds) {
  WireReader in(bytes);
  std::vector<const char*> blocks;
  for (const std::uint64_t seed : seeds) {
    const auto checksum = in.get<std::uint64_t>();
    const std::string_view block = in.take(block_bytes);
    if (tiers::checksum_of(std::as_bytes(std::span(block)), seed) != checksum) {
      throw Error("a peer's block fails its checksum");
    }
    blocks.push_back(block.data());
  }
  in.finish();
  return blocks;
}

std::uint64_t seed_of(const tiers::Digest& identity, const Ask& ask) {
  std::uint64_t seed = tiers::checksum_of(std::as_bytes(std::span(identity)));
  seed = tiers::checksum_of(std::as_bytes(std::span(ask.salt)), seed);
  return tiers::checksum_of(std::as_bytes(std::span(ask.tokens)), seed);
}

std::uint64_t seed_of(std::uint64_t question, PageName page, std::uint32_t part) {
  const std::array<std::int64_t, 3> place{page.group, page.end, part};
  return tiers::checksum_of(std::as_bytes(std::span(place)), question);
}

}  // namespace oriel::peers
