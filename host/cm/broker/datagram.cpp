#include "host/cm/broker/datagram.h"

#include "common/unix_socket.h"

namespace uroce::cm {

using device::Packet;

SealedMad::SealedMad(const Gid& source, const Gid& destination, const Mad& mad, Psn psn) {
  const Packet packet{.service = device::Service::kUd,
                      .operation = device::Operation::kSend,
                      .flags = Packet::kOnly,
                      .destination = kManagementQpn,
                      .psn = psn,
                      .source = kManagementQpn,
                      .key = kManagementQkey};
  size_ = device::encode(packet, bytes_of(mad), {source, destination}, bytes_);
}

std::optional<OpenedMad> open_mad(const host::Datagram& datagram, device::Counters& counters) {
  Packet packet;
  const std::byte* payload = device::decode(datagram.bytes, packet);
  if (payload == nullptr || packet.service != device::Service::kUd ||
      packet.length != sizeof(Mad) || datagram.destination.is_multicast()) {
    ++counters.drop_malformed;
    return std::nullopt;
  }
  device::Icrc icrc({datagram.source, datagram.destination, datagram.source_port});
  const auto identification = icrc.verify(datagram.bytes, 0);
  if (!identification || packet.key != kManagementQkey) {
    ++(identification ? counters.drop_qkey : counters.drop_icrc);
    return std::nullopt;
  }
  OpenedMad opened{.identification = *identification};
  std::memcpy(&opened.mad, payload, sizeof(Mad));
  return opened;
}

}  // namespace uroce::cm
