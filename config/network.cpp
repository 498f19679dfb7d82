#include "config/network.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <string>

#include "config/error.h"
#include "config/trimmed.h"

namespace oriel {
namespace {

constexpr int kAddressBits = 128;

Address prefix_of(Address address, int bits) {
  for (unsigned char& byte : address) {
    byte &= 0xff00 >> std::clamp(bits, 0, 8);
    bits -= 8;
  }
  return address;
}

}  // namespace

bool is_within(const Address& address, const Network& network) {
  return prefix_of(address, network.bits) == prefix_of(network.address, network.bits);
}

std::optional<Address> parse_address(std::string_view text) {
  if (text.starts_with('[')) text = text.substr(1, text.find(']') - 1);
  if (std::ranges::count(text, ':') == 1) text = text.substr(0, text.find(':'));
  const std::string bare(text.substr(0, text.find('%')));
  Address address = kAllOfIpv4.address;
  if (inet_pton(AF_INET, bare.c_str(), &address[kAllOfIpv4.bits / 8]) == 1 ||
      inet_pton(AF_INET6, bare.c_str(), address.data()) == 1) {
    return address;
  }
  return std::nullopt;
}

Network parse_network(std::string_view text) {
  text = trimmed(text);
  const std::string_view host = text.substr(0, text.find('/'));
  const std::optional<Address> address = parse_address(host);
  if (address && host == text) return {*address, kAddressBits};
  if (address) {
    const int mapped = std::ranges::count(host, ':') < 2 ? kAllOfIpv4.bits : 0;
    const char* const end = text.data() + text.size();
    unsigned char bits = 0;
    const auto [stop, error] = std::from_chars(host.data() + host.size() + 1, end, bits);
    if (error == std::errc() && stop == end && mapped + bits <= kAddressBits) {
      return {*address, mapped + bits};
    }
  }
  throw Error("must be an address or a network, such as 10.0.0.7 or 10.0.0.0/8");
}

}  // namespace oriel
