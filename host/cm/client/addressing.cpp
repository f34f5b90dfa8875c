// Binding, listening, resolving, options and multicast.
#include <infiniband/ib.h>

#include <bit>

#include "common/numbers.h"
#include "host/cm/client/abi.h"
#include "host/cm/client/client.h"

namespace uroce::cm {
namespace {

Endpoint wildcard_like(const Endpoint& other) {
  return {.family = other.family, .address = wildcard(other.address.is_ipv4())};
}

Gid loopback_like(const Gid& address) {
  const in_addr ipv4{htonl(INADDR_LOOPBACK)};
  return address.is_ipv4() ? Gid::from_ipv4(&ipv4) : Gid::from_ipv6(&in6addr_loopback);
}

template <typename T>
T read_option(const ucma_abi_set_option& command) {
  if (command.optlen != sizeof(T)) fail(EINVAL, "the option takes {} bytes", sizeof(T));
  T value;
  std::memcpy(&value, user_pointer(command.optval), sizeof value);
  return value;
}

void take_binding(Id& id, const Record& record) {
  id.holds_port = true;
  id.source.address = record.binding.address;
  id.source.port = record.binding.port.get();
  id.use(record.device);
}

}  // namespace

void Id::use(const Device& chosen) {
  device = chosen;
  terms.mtu = mtu_of(chosen);
}

// librdmacm binds to the AF_IB wildcard once, and uses its newer commands only if that succeeds.
void Client::bind(Id& id, const ucma_abi_bind& command) {
  sockaddr_ib address;
  std::memcpy(&address, &command.addr, sizeof address);
  const bool is_probe = address.sib_family == AF_IB && ib_addr_any(&address.sib_addr) != 0 &&
                        std::bit_cast<ServiceId>(address.sib_sid).port() == 0;
  if (!is_probe) return bind(id, Endpoint::parse(command.addr, command.addr_size));
  if (id.phase != Phase::kIdle) fail(EINVAL, "the id is already bound");
  id.phase = Phase::kEnded;
}

void Client::bind(Id& id, const Endpoint& address) {
  if (address.family == AF_UNSPEC) fail(EAFNOSUPPORT, "the address has no family");
  if (id.phase != Phase::kIdle) fail(EINVAL, "the id is already bound");
  id.source = address;
  id.has_chosen_port = address.port != 0;
  await_binding(id, Phase::kBinding);
}

void Client::listen(Id& id, uint32_t backlog) {
  if (id.phase != Phase::kIdle && id.phase != Phase::kBound) {
    fail(EINVAL, "only a new or a bound id can listen");
  }
  if (id.phase == Phase::kIdle) id.source = Endpoint::of(wildcard(true), 0);
  id.backlog = backlog > 0 && backlog < kMaxBacklog ? backlog : kMaxBacklog;
  id.has_chosen_port = true;
  await_binding(id, Phase::kStartingToListen);
}

void Client::await_binding(Id& id, Phase phase) {
  const uint32_t handle = id.handle;
  const Endpoint address = id.source;
  id.phase = phase;
  id.error = ETIMEDOUT;
  ask_for_port(id);
  host_.await_broker();
  const Id* after = find(handle);
  if (after == nullptr) fail(EINVAL, "the id has been destroyed");
  if (after->error != 0)
    fail(after->error, "cannot take port {} at {}", address.port, address.address.text());
}

void Client::ask_for_port(const Id& id) {
  Kind kind = Kind::kBind;
  if (id.phase == Phase::kResolving) {
    kind = Kind::kResolve;
  } else if (id.phase == Phase::kStartingToListen || id.phase == Phase::kListening) {
    kind = Kind::kListen;
  } else if (!id.holds_port && id.phase != Phase::kBinding) {
    return;
  }
  Record record(kind, id.handle);
  record.binding = id.binding();
  record.connection.path.remote = id.destination.address;
  host_.send(record);
}

void Client::on_bound(Id& id, const Record& record) {
  const auto error = static_cast<int>(record.value.get());
  if (id.phase != Phase::kBinding && id.phase != Phase::kStartingToListen) {
    if (error != 0 && id.phase == Phase::kListening) {
      host_.warn(fmt::format("a listener lost port {} when the broker restarted", id.source.port));
      post(id, RDMA_CM_EVENT_ADDR_CHANGE);
    }
    return;
  }
  id.error = error;
  if (error == 0) {
    id.phase = id.phase == Phase::kBinding ? Phase::kBound : Phase::kListening;
    return take_binding(id, record);
  }
  explain_obstacle(record.obstacle, id.source.address);
  id.phase = id.holds_port ? Phase::kBound : Phase::kIdle;
  if (!id.holds_port) id.source = {};
}

void Client::resolve_address(Id& id, const Endpoint& source, Endpoint destination) {
  if (destination.family == AF_UNSPEC) fail(EINVAL, "the destination has no family");
  if (id.phase != Phase::kIdle && id.phase != Phase::kBound) {
    fail(EINVAL, "only a new or a bound id can resolve an address");
  }
  const Endpoint& from = id.phase == Phase::kBound ? id.source : source;
  const bool is_open = from.family == AF_UNSPEC || is_wildcard(from.address);
  if (from.family != AF_UNSPEC &&
      (from.family != destination.family ||
       (!is_open && from.address.is_ipv4() != destination.address.is_ipv4()))) {
    fail(EINVAL, "the source and the destination are of different families");
  }
  if (is_wildcard(destination.address)) {
    destination.address = is_open ? loopback_like(destination.address) : from.address;
  }
  if (id.phase == Phase::kIdle && source.family != AF_UNSPEC) {
    bind(id, source);  // throws if the id has gone
  } else if (id.phase == Phase::kIdle) {
    id.source = wildcard_like(destination);
  }
  id.destination = destination;
  id.phase = Phase::kResolving;
  ask_for_port(id);
}

void Client::on_resolved(Id& id, const Record& record) {
  if (id.phase != Phase::kResolving) return;
  if (const auto error = static_cast<int>(record.value.get())) {
    explain_obstacle(record.obstacle, id.destination.address);
    id.phase = id.holds_port ? Phase::kBound : Phase::kIdle;
    return post(id, RDMA_CM_EVENT_ADDR_ERROR, error);
  }
  take_binding(id, record);
  id.path = record.connection.path;
  id.phase = Phase::kAddressResolved;
  post(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

void Client::explain_obstacle(Obstacle obstacle, const Gid& address) {
  if (obstacle == Obstacle::kNoNetdev) {
    host_.warn(fmt::format(
        "no uroce device has or reaches {}: name its interface with `uroce run --netdev`",
        address.text()));
  } else if (obstacle == Obstacle::kKernelDevice) {
    host_.warn(fmt::format(
        "{} is served by one of the kernel's RDMA devices, which librdmacm cannot use under "
        "`uroce run`: run the program without it",
        address.text()));
  }
}

void Client::resolve_route(Id& id) {
  if (id.phase != Phase::kAddressResolved) fail(EINVAL, "resolve the address before the route");
  id.phase = Phase::kRouteResolved;
  post(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void Client::set_option(Id& id, const ucma_abi_set_option& command) {
  if (command.level == RDMA_OPTION_IB && command.optname == RDMA_OPTION_IB_PATH) {
    return set_path(id, command);
  }
  if (command.level != RDMA_OPTION_ID) fail(ENOSYS, "there is no option level {}", command.level);
  switch (command.optname) {
    case RDMA_OPTION_ID_TOS: id.terms.traffic_class = read_option<uint8_t>(command); break;
    case RDMA_OPTION_ID_REUSEADDR: {
      const bool reuse = read_option<int>(command) != 0;
      if (id.phase != Phase::kIdle && (!reuse || id.phase == Phase::kListening)) {
        fail(EINVAL, "it is too late to change RDMA_OPTION_ID_REUSEADDR");
      }
      id.reuse = reuse;
      break;
    }
    case RDMA_OPTION_ID_AFONLY:
      if (id.phase != Phase::kIdle && id.phase != Phase::kBound) {
        fail(EINVAL, "it is too late to change RDMA_OPTION_ID_AFONLY");
      }
      id.ipv6_only = read_option<int>(command) != 0;
      break;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (id.qp_type != IBV_QPT_RC && id.qp_type != IBV_QPT_XRC_SEND) {
        fail(EINVAL, "only a QP that waits for acknowledgements has an ACK timeout");
      }
      id.chosen_ack_timeout = std::min(read_option<uint8_t>(command), kLongestAckTimeout);
      break;
    default: fail(ENOSYS, "there is no option {}", command.optname);
  }
}

// The addresses are the resolved ones, whatever the record says.
void Client::set_path(Id& id, const ucma_abi_set_option& command) {
  ibv_path_data data;
  if (command.optlen == 0 || command.optlen % sizeof data != 0) {
    fail(EINVAL, "the option takes an array of ibv_path_data");
  }
  std::memcpy(&data, user_pointer(command.optval), sizeof data);
  resolve_route(id);
  id.terms.traffic_class = data.path.tclass;
  id.terms.flow_label = be32toh(data.path.flowlabel_hoplimit) >> 8 & 0xfffff;
  const uint8_t mtu = data.path.mtu & 0x3f;
  if (mtu >= IBV_MTU_256) id.terms.mtu = std::min(mtu, id.terms.mtu);
}

// RoCEv2 has no one to ask: the group's address is its GID, and attaching a QP joins it.
uint32_t Client::join(Id& id, const Endpoint& group, uint64_t uid) {
  const bool is_placed = id.phase == Phase::kBound || id.phase == Phase::kAddressResolved;
  if (!id.is_datagram() || !is_placed || !id.has_device()) {
    fail(EINVAL, "only a UD id that is bound to a device can join a group");
  }
  if (!group.address.is_multicast()) {
    fail(EINVAL, "{} is not a multicast address", group.address.text());
  }
  if (groups_.size() >= kMaxIds) fail(ENOMEM, "a process may join {} times", kMaxIds);
  Event event{.group = next_handle()};
  event.body.uid = uid;
  event.body.id = event.group;
  event.body.event = RDMA_CM_EVENT_MULTICAST_JOIN;
  event.body.param.ud = {.qp_num = raw(kMulticastQpn),
                         .qkey = RDMA_UDP_QKEY,
                         .ah_attr = describe_address_handle(id, group.address)};
  groups_[event.group] = {id.handle};
  events_.post(id, event);
  return event.group;
}

void Client::leave(int channel, const ucma_abi_destroy_id& command) {
  const ReplyTo<ucma_abi_destroy_id_resp> reply(command);
  const auto group = groups_.find(command.id);
  if (group == groups_.end()) fail(ENOENT, "there is no such group");
  events_.purge_group(find(channel, group->second.id), command.id);
  reply.write({group->second.reported_events});
  groups_.erase(group);
}

}  // namespace uroce::cm
