// Addresses, bytes and packets for the tests of the wire and the tap.
#pragma once

#include <arpa/inet.h>

#include <string>
#include <vector>

#include "device/core/link.h"

namespace uroce::device {

using Bytes = std::vector<std::byte>;

inline Gid gid_of(const char* text) {
  uint8_t address[16];
  if (inet_pton(AF_INET, text, address) == 1) return Gid::from_ipv4(address);
  inet_pton(AF_INET6, text, address);
  return Gid::from_ipv6(address);
}

inline Bytes pattern(size_t size) {
  Bytes bytes(size);
  for (size_t index = 0; index < size; ++index) bytes[index] = std::byte(index % 251 + 1);
  return bytes;
}

constexpr Qpn kSomeQpn{0x123456};

inline Packet send_run(uint32_t psn, uint32_t length, uint32_t mtu = 1024) {
  Packet run{Service::kRc, Operation::kSend, Packet::kOnly, 0, kSomeQpn, Psn(psn), length};
  run.mtu = mtu;
  return run;
}

inline Sent transmit_pattern(Link& link, const Route& route, Packet run) {
  Bytes payload = pattern(run.length);
  const Buffer buffer{payload.data(), run.length};
  return link.transmit(route, run, Buffers(&buffer));
}

}  // namespace uroce::device
