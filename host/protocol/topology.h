// What a client knows of the network.
#pragma once

#include <vector>

#include "device/host.h"
#include "host/protocol/body.h"

namespace uroce::host {

// A device's name is this and its index.
constexpr std::string_view kDevicePrefix = "uroce";

struct Topology {
  std::vector<device::Port> ports;
  std::vector<Gid> addresses;  // all of the namespace's, sorted

  bool is_local(const Gid& address) const;
  bool operator==(const Topology&) const = default;

  Writer encode() const;
  static Topology decode(const Bytes& body);
};

}  // namespace uroce::host
