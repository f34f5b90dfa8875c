// The 40 bytes that come before a datagram's payload: its IP header.
#pragma once

#include <array>
#include <span>

#include "device/core/packet.h"
#include "device/wire/ip_headers.h"

namespace uroce::device {

// It keeps the last one, as a stream's are all alike.
class Grh {
 public:
  std::span<const std::byte> of(const Route& route, const Packet& packet) {
    const uint32_t size =
        kBthDethIcrcSize + (packet.has(Packet::kImmediate) ? 4 : 0) + ((packet.length + 3) & ~3U);
    if (size != size_ || route != route_) {
      size_ = size;
      route_ = route;
      bytes_ = {};
      // An IPv4 header fills the last 20.
      write_ip_headers(route, {}, size, &bytes_[route.source.is_ipv4() ? kSize - kIpv4Size : 0]);
    }
    return {bytes_.data(), kSize};
  }

 private:
  static constexpr size_t kSize = 40;
  static constexpr size_t kIpv4Size = 20;
  static constexpr uint32_t kBthDethIcrcSize = 12 + 8 + 4;

  uint32_t size_ = 0;
  Route route_;
  std::array<std::byte, kMaxIpHeaders> bytes_{};
};

}  // namespace uroce::device
