#include "host/broker/devices.h"

#include <netinet/in.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "device/limits.h"

namespace uroce::host {
namespace {

constexpr size_t kMaxGids = 128;
constexpr uint32_t kMinMtu = 256;
// IPv6, UDP, the BTH, the longest extension headers and the ICRC. Linux allows the same.
constexpr uint32_t kHeaderRoom = 96;

int rank(const Gid& gid) {
  if (gid.is_ipv4()) return 0;
  const bool link_local = gid.bytes[0] == 0xfe && (gid.bytes[1] & 0xc0) == 0x80;
  return link_local ? 2 : 1;
}

// The first address is there twice, since guides disagree on whether to use GID 0 or GID 1.
std::vector<Gid> gid_table(std::vector<Gid> addresses) {
  std::ranges::stable_sort(addresses, {}, rank);
  std::vector<Gid> table(2, addresses.empty() ? Gid{} : addresses.front());
  for (const Gid& address : addresses) {
    if (table.size() < kMaxGids && std::ranges::count(table, address) == 0)
      table.push_back(address);
  }
  return table;
}

uint32_t active_mtu(uint32_t interface_mtu) {
  uint32_t mtu = device::kMaxMtu;
  while (mtu > kMinMtu && mtu + kHeaderRoom > interface_mtu) mtu /= 2;
  return mtu;
}

uint64_t eui64(const std::array<uint8_t, 6>& mac) {
  const uint8_t bytes[] = {
      static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
  return std::bit_cast<Be64>(bytes).get();
}

uint32_t interface_of(const Gid& address, const Network& network) {
  constexpr uint32_t kLoopback = 1;  // in every namespace, but it has no address until it is up
  for (const Interface& each : network.interfaces()) {
    if (std::ranges::count(each.addresses, address) > 0) return each.index;
  }
  return kLoopback;
}

void append_addresses(const Network& network, std::vector<Gid>& addresses) {
  for (const Interface& each : network.interfaces()) {
    addresses.insert(addresses.end(), each.addresses.begin(), each.addresses.end());
  }
}

}  // namespace

device::Port Devices::local_port() const {
  const in_addr_t loopback = htonl(INADDR_LOOPBACK);
  std::vector<Gid> addresses{Gid::from_ipv4(&loopback)};
  append_addresses(network_, addresses);
  device::Port port{.name = fmt::format("{}0", kDevicePrefix),
                    .guid = uint64_t{device::kVendorId} << 40 | 1,
                    .mtu = device::kMaxMtu,
                    .active = is_enabled(""),
                    .gids = gid_table(std::move(addresses))};
  for (const Gid& gid : port.gids) port.gid_interfaces.emplace_back(interface_of(gid, network_));
  return port;
}

device::Port Devices::wire_port(const std::string& netdev, size_t index) {
  const Interface* found = network_.find(netdev);
  if (found != nullptr) guids_.try_emplace(netdev, eui64(found->mac));
  const Interface link = found != nullptr ? *found : Interface{};
  const uint64_t guid = guids_.contains(netdev) ? guids_[netdev] : eui64({});
  const std::vector<Gid> gids = gid_table(link.addresses);
  return {.name = fmt::format("{}{}", kDevicePrefix, index),
          .netdev = netdev,
          .ifindex = link.index,
          .guid = guid - (index << 24),  // VLANs share a MAC address, and GUIDs must differ
          .mtu = active_mtu(link.mtu),
          .active = link.up && is_enabled(netdev),
          .gids = gids,
          .gid_interfaces = std::vector(gids.size(), Le64(link.index))};
}

std::vector<device::Port> Devices::ports(const Netdevs& netdevs) {
  if (netdevs.empty()) return {local_port()};
  std::vector<device::Port> result;
  for (const std::string& netdev : netdevs) result.push_back(wire_port(netdev, result.size()));
  return result;
}

Topology Devices::topology(const Netdevs& netdevs) {
  Topology result{.ports = ports(netdevs)};
  append_addresses(network_, result.addresses);
  std::sort(result.addresses.begin(), result.addresses.end());
  return result;
}

void Devices::check(const Netdevs& netdevs) const {
  for (const std::string& netdev : netdevs) {
    if (network_.find(netdev) != nullptr) continue;
    std::string names;
    for (const Interface& each : network_.interfaces()) {
      names += (names.empty() ? "" : ", ") + each.name;
    }
    throw SetupError(
        ENODEV, fmt::format("there is no interface '{}'; give --netdev one of: {}", netdev, names));
  }
}

void Devices::set_link(const Netdevs& netdevs, bool up) {
  if (netdevs.empty()) {
    enabled_ = up;
    exceptions_.clear();
  }
  for (const std::string& netdev : netdevs) {
    exceptions_.erase(netdev);
    if (up != enabled_) exceptions_.insert(netdev);
  }
}

bool Devices::is_enabled(const std::string& netdev) const {
  return enabled_ != exceptions_.contains(netdev);
}

}  // namespace uroce::host
