// The IP and UDP headers that the kernel puts before a RoCEv2 datagram.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/core/packet.h"

namespace uroce::device {

constexpr size_t kMaxIpHeaders = 48;

struct IpFields {
  uint16_t source_port = kRocePort;
  uint16_t identification = 0;  // IPv4 only
};

// Writes the headers for a datagram of `size` bytes, and returns their size. The UDP checksum is 0.
size_t write_ip_headers(const Route& route, IpFields fields, size_t size, std::byte* to);

// The same, but with ones in every field that the ICRC leaves out.
size_t write_masked_ip_headers(Route route, IpFields fields, size_t size, std::byte* to);

}  // namespace uroce::device
