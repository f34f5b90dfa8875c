// The namespace's interfaces, addresses and routes, from netlink.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/gid.h"
#include "host/broker/service.h"

struct nl_sock;

namespace uroce::host {

struct Interface {
  std::string name;
  uint32_t index = 0;
  uint32_t mtu = 0;
  bool up = false;
  std::array<uint8_t, 6> mac{};
  std::vector<Gid> addresses;  // in the kernel's order, which has the primary one first
};

class Network {
 public:
  Network();

  // Readable when something has changed.
  int fd() const;
  // Catches up with the kernel. True if it had anything to say.
  bool refresh();

  const std::vector<Interface>& interfaces() const { return interfaces_; }
  // Null if there is none.
  const Interface* find(const std::string& name) const;
  const Interface* find(uint32_t index) const;

  // As Facilities::route.
  std::optional<NextHop> route(const Gid& destination, const Gid& source, uint32_t ifindex) const;

 private:
  using Socket = std::unique_ptr<nl_sock, void (*)(nl_sock*)>;
  static Socket connect();
  void load();
  uint32_t owner_of(const Gid& address, uint32_t preferred) const;

  Socket changes_;
  Socket queries_;
  std::vector<Interface> interfaces_;
};

}  // namespace uroce::host
