// The devices that a client has, given the interfaces that it named.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "host/broker/network.h"
#include "host/protocol/topology.h"

namespace uroce::host {

using Netdevs = std::vector<std::string>;

class Devices {
 public:
  explicit Devices(const Network& network) : network_(network) {}

  // An interface that has gone leaves a port that is down.
  std::vector<device::Port> ports(const Netdevs& netdevs);
  Topology topology(const Netdevs& netdevs);
  // Throws a SetupError unless each interface exists.
  void check(const Netdevs& netdevs) const;

  // `uroce link`. No names means every device.
  void set_link(const Netdevs& netdevs, bool up);
  // The empty name is that of the device which has no interface.
  bool is_enabled(const std::string& netdev) const;

 private:
  device::Port local_port() const;
  device::Port wire_port(const std::string& netdev, size_t index);

  const Network& network_;
  std::map<std::string, uint64_t> guids_;  // kept, because a device's GUID never changes
  bool enabled_ = true;
  std::set<std::string> exceptions_;  // to `enabled_`
};

}  // namespace uroce::host
