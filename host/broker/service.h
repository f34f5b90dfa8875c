// How the connection manager plugs into the broker. All calls are on the broker's one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/fd.h"
#include "common/gid.h"
#include "device/host.h"
#include "host/broker/event_loop.h"
#include "host/client/settings.h"
#include "host/protocol/census.h"

namespace uroce::host {

// The payload of a UDP datagram to port 4791: from the BTH to the ICRC.
// One that we send leaves from port 4791, with IPv4 identification 0 and Don't Fragment.
struct Datagram {
  uint32_t ifindex = 0;
  Gid source;
  Gid destination;
  uint16_t source_port = 0;  // of one received
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;
  std::span<const std::byte> bytes;
};

// Where the kernel would send a packet.
struct NextHop {
  uint32_t ifindex = 0;  // for a local destination, the interface that has the address
  Gid source;
  bool local = false;
};

// What the broker does for a service.
class Facilities {
 public:
  virtual EventLoop& loop() = 0;

  // The devices that a client with these settings has, as its Host::ports() gives them.
  virtual std::vector<device::Port> ports(const std::vector<std::string>& netdevs) = 0;
  virtual bool is_local(const Gid& address) = 0;
  // `source` may be zero and `ifindex` 0, to leave the choice open. Empty if there is no route.
  virtual std::optional<NextHop> route(const Gid& destination, const Gid& source,
                                       uint32_t ifindex) = 0;
  // Whether one of the kernel's own RDMA devices has this address as a GID.
  virtual bool is_kernel_gid(const Gid& address) = 0;

  // Keeps port 4791 open on the interface until the result is dropped. Throws if it cannot be
  // opened; that of each netdev of a client is open when Service::accept is called.
  [[nodiscard]] virtual Subscription hold_port(uint32_t ifindex) = 0;
  // False if it was not sent, as when the port is closed or down.
  virtual bool send(const Datagram& datagram) = 0;

 protected:
  ~Facilities() = default;
};

class Service {
 public:
  virtual ~Service() = default;

  // Takes over a connection whose client has greeted as Role::kCm. `settings.directory` is empty.
  virtual void accept(Fd connection, const Settings& settings) = 0;
  // A datagram of at least 12 bytes whose BTH names QP1. Nothing else in it has been checked.
  virtual void receive(const Datagram& datagram) = 0;
  // An address, an MTU or the state of a link may have changed.
  virtual void network_changed() = 0;

  // Whether it has clients or unfinished exchanges. The broker does not exit while it does.
  virtual bool busy() const = 0;
  // For `uroce stat`.
  virtual NamedCounters counters() const = 0;
};

// Defined in host/cm, by the target uroce_cm_service.
std::unique_ptr<Service> make_connection_manager(Facilities& facilities);

}  // namespace uroce::host
