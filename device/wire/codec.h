// A packet's bytes in a RoCEv2 datagram: transport headers, payload, padding and ICRC.
#pragma once

#include <cstddef>
#include <span>

#include "device/core/packet.h"
#include "device/limits.h"
#include "device/wire/icrc.h"

namespace uroce::device {

constexpr size_t kBthSize = 12;
constexpr size_t kMaxHeaders = 44;  // an XRC atomic's
// The most that a datagram holds beside its payload.
constexpr size_t kMaxOverhead = kMaxHeaders + 3 + kIcrcSize;
constexpr size_t kMaxDatagram = kMaxHeaders + kMaxMtu + kIcrcSize;

// Where the parts of a datagram lie.
struct Layout {
  uint32_t headers;
  uint32_t payload;
  uint32_t size;  // with the padding and the ICRC
};

uint32_t datagram_size(const Packet& packet);

// Writes one packet's headers and padding, and leaves its payload and ICRC to the caller.
Layout encode_headers(const Packet& packet, std::byte* to);

// Writes a whole datagram that is to be sent by itself, and returns its size. Sets `packet.length`.
size_t encode(Packet packet, std::span<const std::byte> payload, const Flow& flow, std::byte* to);

// Fills `packet` and returns its payload, or null if the datagram is malformed. Icrc checks the
// ICRC.
const std::byte* decode(std::span<const std::byte> datagram, Packet& packet);

}  // namespace uroce::device
