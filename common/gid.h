// A RoCEv2 GID: an IPv6 address, or an IPv4 address mapped into one.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <string>

namespace uroce {

struct Gid {
  std::array<uint8_t, 16> bytes{};

  // Both take the address in network order.
  static Gid from_ipv6(const void* address) {
    Gid gid;
    std::memcpy(gid.bytes.data(), address, 16);
    return gid;
  }
  static Gid from_ipv4(const void* address) {
    Gid gid;
    gid.bytes[10] = gid.bytes[11] = 0xff;
    std::memcpy(&gid.bytes[12], address, 4);
    return gid;
  }

  bool is_ipv4() const {
    return std::memcmp(bytes.data(), "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0;
  }
  bool is_multicast() const { return is_ipv4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
  bool is_zero() const { return *this == Gid{}; }
  // As people write the address: IPv4 in dotted form.
  std::string text() const;

  bool operator==(const Gid& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), 16) == 0;
  }
  auto operator<=>(const Gid&) const = default;
};

}  // namespace uroce
