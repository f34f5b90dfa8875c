#include "host/cm/broker/resolver.h"

#include <algorithm>
#include <cerrno>

namespace uroce::cm {
namespace {

Resolution no_device(Obstacle obstacle) { return {.error = ENODEV, .obstacle = obstacle}; }

}  // namespace

const device::Port* Resolver::find_port(const Gid& gid, uint32_t ifindex) const {
  for (const device::Port& port : ports_) {
    const bool on_interface = ifindex == 0 || (!port.netdev.empty() && port.ifindex == ifindex);
    if (on_interface && std::find(port.gids.begin(), port.gids.end(), gid) != port.gids.end()) {
      return &port;
    }
  }
  return nullptr;
}

std::optional<Device> Resolver::find_device(const Gid& gid, uint32_t ifindex) const {
  const device::Port* port = find_port(gid, ifindex);
  if (port == nullptr || gid.is_zero()) return std::nullopt;
  const auto index = std::find(port->gids.begin(), port->gids.end(), gid) - port->gids.begin();
  return Device{Le64(port->guid), gid, Le32(static_cast<uint32_t>(index)), Le32(port->mtu)};
}

Resolution Resolver::locate(const Gid& address, uint32_t scope) const {
  if (is_wildcard(address)) return {.source = address};
  // The device that stays within the host has every address, but must not pass for the kernel's.
  const device::Port* port = find_port(address, 0);
  if ((port == nullptr || port->netdev.empty()) && !is_loopback(address) &&
      network_.is_kernel_gid(address)) {
    return no_device(Obstacle::kKernelDevice);
  }
  auto device = find_device(address, scope);
  if (!device) device = find_device(address, 0);
  if (device) return {.source = address, .device = *device};
  if (is_loopback(address)) return {.source = address};
  return network_.is_local(address) ? no_device(Obstacle::kNoNetdev)
                                    : Resolution{.error = EADDRNOTAVAIL};
}

Resolution Resolver::resolve(const Gid& source, const Gid& destination, uint32_t scope) const {
  if (destination.is_multicast()) return for_group(source, destination, scope);
  if (is_loopback(destination) || network_.is_local(destination)) {
    return within_host(source, destination, scope);
  }
  return over_wire(source, destination, scope);
}

Resolution Resolver::within_host(const Gid& source, const Gid& destination, uint32_t scope) const {
  if (!is_wildcard(source)) {
    if (Resolution target = locate(destination, scope);
        target.obstacle == Obstacle::kKernelDevice) {
      return target;
    }
  }
  Resolution found = locate(is_wildcard(source) ? destination : source, scope);
  if (found.error != 0) return found;
  if (found.device.guid.get() == 0) {
    // As with the kernel, loopback means the first device.
    const bool has_gid = !ports_.empty() && !ports_[0].gids.empty();
    const auto first = has_gid ? find_device(ports_[0].gids[0], 0) : std::nullopt;
    if (!first) return {.error = ENODEV};
    found.device = *first;
  }
  const bool has_gid = !is_loopback(destination) || find_port(destination, 0) != nullptr;
  found.path = {.local = found.device.gid, .remote = has_gid ? destination : found.device.gid};
  return found;
}

// Multicast works within the host too, so it needs a device but no route.
Resolution Resolver::for_group(const Gid& source, const Gid& group, uint32_t scope) const {
  Gid address = source;
  if (is_wildcard(source)) {
    const auto hop = network_.route(group, {}, scope);
    if (hop && find_port(hop->source, 0) != nullptr) address = hop->source;
  }
  for (const device::Port& port : ports_) {
    for (const Gid& gid : port.gids) {
      if (is_wildcard(address) && gid.is_ipv4() == group.is_ipv4()) address = gid;
    }
  }
  Resolution found = locate(address, scope);
  if (found.error == 0 && found.device.guid.get() == 0) return no_device(Obstacle::kNoNetdev);
  found.path = {.local = address, .remote = group};
  return found;
}

Resolution Resolver::over_wire(const Gid& source, const Gid& destination, uint32_t scope) const {
  const bool is_bound = !is_wildcard(source);
  const device::Port* port = is_bound && scope == 0 ? find_port(source, 0) : nullptr;
  if (port != nullptr && !port->netdev.empty()) scope = port->ifindex;
  const auto hop = network_.route(destination, is_bound ? source : Gid{}, scope);
  if (!hop) return {.error = ENETUNREACH};
  const Gid& address = is_bound ? source : hop->source;
  const auto device = find_device(address, hop->ifindex);
  if (!device) {
    return no_device(network_.is_kernel_gid(address) ? Obstacle::kKernelDevice
                                                     : Obstacle::kNoNetdev);
  }
  return {.source = address, .device = *device, .path = {address, destination, Le32(hop->ifindex)}};
}

}  // namespace uroce::cm
