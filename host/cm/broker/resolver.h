// Finds which of a process's devices has an address, or reaches one.
#pragma once

#include <optional>
#include <vector>

#include "host/broker/service.h"
#include "host/cm/protocol.h"

namespace uroce::cm {

// What host::Facilities says of the network.
class Network {
 public:
  virtual bool is_local(const Gid& address) = 0;
  virtual bool is_kernel_gid(const Gid& address) = 0;
  virtual std::optional<host::NextHop> route(const Gid& destination, const Gid& source,
                                             uint32_t ifindex) = 0;

 protected:
  ~Network() = default;
};

struct Resolution {
  int error = 0;
  Obstacle obstacle = Obstacle::kNone;
  Gid source;
  Device device;
  Path path;
};

class Resolver {
 public:
  Resolver(Network& network, const std::vector<device::Port>& ports)
      : network_(network), ports_(ports) {}

  // A wildcard gets no device. Nor does a loopback address that is no device's GID.
  Resolution locate(const Gid& address, uint32_t scope) const;
  // `source` may be a wildcard.
  Resolution resolve(const Gid& source, const Gid& destination, uint32_t scope) const;
  // With an `ifindex`, only that interface's device counts.
  std::optional<Device> find_device(const Gid& gid, uint32_t ifindex) const;

 private:
  Resolution within_host(const Gid& source, const Gid& destination, uint32_t scope) const;
  Resolution for_group(const Gid& source, const Gid& group, uint32_t scope) const;
  Resolution over_wire(const Gid& source, const Gid& destination, uint32_t scope) const;
  const device::Port* find_port(const Gid& gid, uint32_t ifindex) const;

  Network& network_;
  const std::vector<device::Port>& ports_;
};

}  // namespace uroce::cm
