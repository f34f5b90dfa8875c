// Splits a run into its packets.
#pragma once

#include "device/core/link.h"

namespace uroce::device {

constexpr uint32_t packets_in(const Packet& run) {
  return run.mtu == 0 ? 1 : packet_count(run.length, run.mtu);
}

// `index` is below packets_in(run).
constexpr Packet packet_at(const Packet& run, uint32_t index) {
  constexpr uint8_t kFinalOnly = Packet::kLast | Packet::kImmediate | Packet::kInvalidate |
                                 Packet::kSolicited | Packet::kAckRequest;
  Packet packet = run;
  packet.psn = run.psn + index;
  packet.length -= index * run.mtu;
  if (index > 0) packet.flags &= ~Packet::kFirst;
  if (index + 1 < packets_in(run)) {
    packet.length = run.mtu;
    packet.flags &= ~kFinalOnly;
  }
  return packet;
}

// Link::transmit for a link that takes one packet at a time, through `take`.
template <typename Take>
Sent transmit_singly(Packet& run, Take take) {
  for (uint32_t index = 0, count = packets_in(run); index < count; ++index) {
    const Sent sent = take(packet_at(run, index));
    if (sent == Sent::kYes) continue;
    if (index == 0) return sent;
    run.length = index * run.mtu;
    run.flags &= ~Packet::kLast;
    break;
  }
  return Sent::kYes;
}

}  // namespace uroce::device
