// Splits a run into its packets.
#pragma once

#include "device/core/packet.h"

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

// Tells a link's caller that only the first `count` packets were taken.
constexpr void keep_front(Packet& run, uint32_t count) {
  if (count >= packets_in(run)) return;
  run.length = count * run.mtu;
  run.flags &= ~Packet::kLast;
}

}  // namespace uroce::device
