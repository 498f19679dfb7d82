// IP addresses and networks, of either family.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace oriel {

// An IPv4 address is held in its IPv6 form, ::ffff:a.b.c.d.
using Address = std::array<unsigned char, 16>;

struct Network {
  Address address;
  int bits;  // Of the prefix.
};

inline constexpr Network kAllOfIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96};

bool is_within(const Address& address, const Network& network);

// It may have a port, and then an IPv6 address is in brackets.
std::optional<Address> parse_address(std::string_view text);

// Reads "10.0.0.0/8" or one address. Throws Error, which says what the text "must be".
Network parse_network(std::string_view text);

}  // namespace oriel
