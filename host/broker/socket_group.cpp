#include "host/broker/socket_group.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "device/wire/socket.h"
#include "host/broker/steering.h"
#include "host/protocol/message.h"

namespace uroce::host {

struct SocketGroup::Table {
  Le32 ifindex;
  Le32 padding;
  Le32 slots[kMaxSockets];
};

namespace {

void set_option(const Fd& socket, int level, int name, int value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket option");
}

// Empty if the port is taken.
Fd bind_port(uint32_t ifindex, bool shared) {
  Fd udp(checked(socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                 "open a dual-stack UDP socket"));
  set_option(udp, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set_option(udp, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(ifindex));
  set_option(udp, SOL_SOCKET, SO_REUSEPORT, static_cast<int>(shared));
  // Otherwise every socket would get the groups that any has joined. Emulators lack the options.
  const int off = 0;
  setsockopt(udp.get(), IPPROTO_IP, IP_MULTICAST_ALL, &off, sizeof off);
  setsockopt(udp.get(), IPPROTO_IPV6, IPV6_MULTICAST_ALL, &off, sizeof off);

  const sockaddr_in6 any{.sin6_family = AF_INET6, .sin6_port = htons(kRocePort)};
  if (bind(udp.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0) return udp;
  if (errno != EADDRINUSE) fail_errno("bind UDP port 4791");
  return {};
}

void drain(int socket) {
  for (int left = 1 << 16; left > 0 && recv(socket, nullptr, 0, MSG_DONTWAIT) >= 0;) --left;
}

// Peeking at a descriptor in flight copies it, and leaves it parked.
std::vector<Fd> peek_all(const Fd& keeper) {
  set_option(keeper, SOL_SOCKET, SO_PEEK_OFF, 0);
  std::vector<Fd> parked;
  std::byte mark{};
  for (size_t count = 0; count <= SocketGroup::kMaxSockets; ++count) {
    if (receive_message(keeper.get(), {&mark, 1}, &parked, MSG_PEEK | MSG_DONTWAIT) < 0) break;
  }
  if (errno != EAGAIN && parked.size() <= SocketGroup::kMaxSockets) {
    fail_errno("take over the sockets of port 4791");
  }
  if (parked.size() < 2 || parked.size() > SocketGroup::kMaxSockets + 1) {
    fail(EPROTO, "that is not the keeper of a port");
  }
  return parked;
}

}  // namespace

SocketGroup::SocketGroup(const Interface& link) : keeper_(make_socket_pair()) {
  // Joining a group that is already there would take another's packets.
  if (!bind_port(link.index, false)) {
    throw SetupError(
        EADDRINUSE,
        fmt::format(
            "UDP port 4791 is in use on {}. If the rdma_rxe module has it, remove its links "
            "and run `modprobe -r rdma_rxe`; if a program has it, `ss -ulpn sport 4791` "
            "shows which. Or use another network namespace, or leave out --netdev",
            link.name));
  }
  set_option(keeper_.first, SOL_SOCKET, SO_SNDBUF, kMaxSockets * 1024);
  static_assert(sizeof(Table) == 8 + 4 * kMaxSockets);
  const Fd file = make_shared_file("uroce-sockets", sizeof(Table));
  table_ = Mapping::shared(file.get(), sizeof(Table));
  table_.as<Table>()->ifindex.set(link.index);
  park(file.get());
  add_socket();
  exempt_multicast(own_socket());
  steer(own_socket(), slots());
}

SocketGroup::SocketGroup(Keeper keeper)
    : keeper_(std::move(keeper)), sockets_(peek_all(keeper_.second)) {
  table_ = Mapping::shared(sockets_.front().get(), sizeof(Table));
  sockets_.erase(sockets_.begin());
  owners_.resize(sockets_.size());
}

uint32_t SocketGroup::ifindex() const { return table_.as<Table>()->ifindex.get(); }

std::span<Le32> SocketGroup::slots() const { return {table_.as<Table>()->slots, sockets_.size()}; }

void SocketGroup::park(int fd) const {
  const std::byte mark{};
  if (!send_message(keeper_.first.get(), {&mark, 1}, {&fd, 1})) fail_errno("keep a UDP socket");
}

// Until it is parked the new socket is the last, which is safe to close.
void SocketGroup::add_socket() {
  if (sockets_.size() == kMaxSockets) {
    fail(ENOMEM, "at most {} lanes can share an interface", kMaxSockets - 1);
  }
  Fd udp = bind_port(ifindex(), true);
  if (!udp) fail(EADDRINUSE, "another program has taken UDP port 4791");
  park(udp.get());
  sockets_.push_back(std::move(udp));
  owners_.push_back(nullptr);
}

int SocketGroup::assign(Slot slot, const void* owner) {
  const auto index_of = [&](uint32_t value) -> size_t {
    return std::ranges::find(slots().subspan(1), value, &Le32::get) - slots().begin();
  };
  size_t index = index_of(raw(slot));
  if (index == sockets_.size()) {
    index = index_of(0);
    if (index == sockets_.size()) add_socket();
    drain(sockets_[index].get());
    slots()[index].set(raw(slot));
  }
  owners_[index] = owner;
  steer(own_socket(), slots());
  return sockets_[index].get();
}

void SocketGroup::release(const void* owner, std::span<const Gid> groups) {
  for (size_t index = 1; index < owners_.size(); ++index) {
    if (owners_[index] != owner) continue;
    owners_[index] = nullptr;
    slots()[index].set(0);
    for (const Gid& group : groups)
      device::set_membership(sockets_[index].get(), ifindex(), group, false);
  }
  steer(own_socket(), slots());
}

}  // namespace uroce::host
