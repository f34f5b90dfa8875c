#include "host/broker/wires.h"

#include "device/wire/socket.h"

namespace uroce::host {
namespace {

constexpr int kDatagramsPerTurn = 64;
constexpr size_t kMaxDatagram = 8192;

struct BthStart {
  Be32 flags;
  Be32 qpn;
  Be32 psn;
};

bool is_for_qp1(std::span<const std::byte> bytes) {
  BthStart bth;
  if (bytes.size() < sizeof bth) return false;
  std::memcpy(&bth, bytes.data(), sizeof bth);
  return Qpn{bth.qpn.get() & kMask24} == kManagementQpn;
}

}  // namespace

Wires::Handle Wires::find(uint32_t ifindex) const {
  const auto found = groups_.find(ifindex);
  return found != groups_.end() ? found->second.lock() : nullptr;
}

Wires::Handle Wires::open(const Interface& link) {
  const Handle known = find(link.index);
  return known ? known : start(SocketGroup(link));
}

Wires::Handle Wires::adopt(SocketGroup::Keeper keeper) {
  SocketGroup group(std::move(keeper));
  const Handle known = find(group.ifindex());
  return known ? known : start(std::move(group));
}

Wires::Handle Wires::start(SocketGroup group) {
  const int socket = group.own_socket();
  const uint32_t ifindex = group.ifindex();
  device::configure_socket(socket);
  // A thousand connection requests may come at once.
  const int room = 4 << 20;
  setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);

  struct Watched {
    SocketGroup group;
    Subscription watch;
  };
  const auto watched = std::make_shared<Watched>(Watched{std::move(group)});
  watched->watch = loop_.watch(socket, [this, socket, ifindex] { receive(socket, ifindex); });
  Handle handle(watched, &watched->group);
  std::erase_if(groups_, [](const auto& entry) { return entry.second.expired(); });
  groups_[ifindex] = handle;
  return handle;
}

void Wires::receive(int socket, uint32_t ifindex) {
  const Handle held = find(ifindex);  // the receiver may drop the last other hold
  std::byte buffer[kMaxDatagram];
  for (int count = 0; count < kDatagramsPerTurn; ++count) {
    device::Envelope envelope;
    msghdr message = envelope.incoming(buffer);
    const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT);
    if (size < 0) return;
    const std::span<const std::byte> bytes(buffer, size);
    if ((message.msg_flags & MSG_TRUNC) != 0 || !is_for_qp1(bytes)) {
      ++dropped_;
      continue;
    }
    const device::Postmark mark = device::read_postmark(message);
    receiver_({ifindex, mark.route.source, mark.route.destination, mark.source_port,
               mark.route.traffic_class, mark.route.hop_limit, bytes});
  }
}

bool Wires::send(const Datagram& datagram) {
  const Handle group = find(datagram.ifindex);
  const device::Route route{.source = datagram.source,
                            .destination = datagram.destination,
                            .traffic_class = datagram.traffic_class,
                            .hop_limit = datagram.hop_limit};
  return group && device::send_datagram(group->own_socket(), route, datagram.bytes);
}

}  // namespace uroce::host
