#include "host/protocol/topology.h"

#include <netinet/in.h>

#include <algorithm>

namespace uroce::host {

bool Topology::is_local(const Gid& address) const {
  return (address.is_ipv4() && address.bytes[12] == IN_LOOPBACKNET) ||
         std::binary_search(addresses.begin(), addresses.end(), address);
}

Writer Topology::encode() const {
  Writer out;
  out.array(addresses).number(ports.size());
  for (const device::Port& port : ports) {
    out.text(port.name).text(port.netdev).number(port.ifindex).number(port.guid);
    out.number(port.mtu).number(port.active).array(port.gids).array(port.gid_interfaces);
  }
  return out;
}

Topology Topology::decode(const Bytes& body) {
  Reader in(body);
  Topology topology{.addresses = in.array<Gid>()};
  for (uint64_t left = in.number(); left > 0; --left) {
    topology.ports.push_back({.name = in.text(),
                              .netdev = in.text(),
                              .ifindex = static_cast<uint32_t>(in.number()),
                              .guid = in.number(),
                              .mtu = static_cast<uint32_t>(in.number()),
                              .active = in.number() != 0,
                              .gids = in.array<Gid>(),
                              .gid_interfaces = in.array<Le64>()});
  }
  return topology;
}

}  // namespace uroce::host
