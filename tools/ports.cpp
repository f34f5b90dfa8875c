#include "tools/ports.h"

#include "host/client/connection.h"
#include "host/protocol/topology.h"
#include "tools/commands.h"

namespace uroce::tools {

std::vector<device::Port> hold_ports(const host::Settings& settings) {
  const host::Message reply = host::outlasting_broker([&] {
    return host::Connection::open(host::Role::kTool, settings).call(host::Kind::kHoldPorts);
  });
  std::vector<device::Port> ports = host::Topology::decode(reply.body).ports;
  for (const device::Port& port : ports) {
    if (!port.gids.at(0).is_zero()) continue;
    throw SetupError(EADDRNOTAVAIL,
                     fmt::format("{0} has no address; add one with `ip address add ADDRESS/BITS "
                                 "dev {0}`, or give --netdev another interface",
                                 port.netdev));
  }
  return ports;
}

int set_link(const host::Settings& settings, bool up) {
  host::outlasting_broker([&] {
    std::optional<host::Connection> broker = host::Connection::find(settings);
    if (!broker) {
      fail(ENODEV, "no program of this user is running with uroce in this network namespace");
    }
    broker->call(host::Kind::kSetLink, host::Writer().number(up));
  });
  return 0;
}

}  // namespace uroce::tools
