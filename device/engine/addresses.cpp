#include "device/engine/addresses.h"

#include <cerrno>

#include "common/error.h"
#include "device/limits.h"

namespace uroce::device {

Address check_address(Host& host, const Port& port, uint32_t port_index, const ibv_ah_attr& attr) {
  if (attr.is_global == 0) {
    throw SetupError(EINVAL,
                     "a RoCE address needs a GRH: set is_global and the peer's GID in ibv_ah_attr. "
                     "Give ibv_rc_pingpong `-g 0`, and perftest `-x 0`");
  }
  const ibv_global_route& grh = attr.grh;
  if (grh.sgid_index >= port.gids.size() || port.gids[grh.sgid_index].is_zero()) {
    fail(EINVAL, "{} has no GID at sgid_index {}", port.name, grh.sgid_index);
  }
  const Route route{.source = port.gids[grh.sgid_index],
                    .destination = Gid::from_ipv6(grh.dgid.raw),
                    .flow_label = grh.flow_label & kFlowLabelMask,
                    .traffic_class = grh.traffic_class,
                    .hop_limit = grh.hop_limit,
                    .port = static_cast<uint8_t>(port_index)};
  if (route.destination.is_multicast()) return {route, true};
  if (route.destination.is_zero()) fail(EINVAL, "the destination GID is zero");
  const bool is_local = host.is_local(route.destination);
  if (!is_local && port.netdev.empty()) {
    throw SetupError(
        ENETUNREACH,
        fmt::format("{} is not on this host, and the network is off. Start the program "
                    "with `uroce run --netdev IF`, where IF is the interface that "
                    "reaches it",
                    route.destination.text()));
  }
  if (route.source.is_ipv4() != route.destination.is_ipv4()) {
    fail(EINVAL, "GID {} is {}, which cannot reach {}: one is IPv4 and the other IPv6",
         grh.sgid_index, route.source.text(), route.destination.text());
  }
  return {route, is_local};
}

uint32_t AddressHandles::add(const Address& address, Pd pd) {
  if (free_.empty()) {
    if (entries_.size() == kMaxAh) fail(ENOMEM, "all {} address handles are in use", kMaxAh);
    entries_.push_back({static_cast<uint32_t>(entries_.size())});
    free_.push_back(entries_.back().number);
  }
  Entry& entry = entries_[free_.back()];
  free_.pop_back();
  entry = {entry.number + kMaxAh, pd, address};
  return entry.number;
}

void AddressHandles::remove(uint32_t number) {
  free_.push_back(number % kMaxAh);
  entries_[number % kMaxAh].pd = 0;
}

const Address* AddressHandles::find(uint32_t number, Pd pd, uint32_t port) const {
  if (number % kMaxAh >= entries_.size()) return nullptr;
  const Entry& entry = entries_[number % kMaxAh];
  const bool fits = entry.number == number && entry.pd == pd && entry.address.route.port == port;
  return fits ? &entry.address : nullptr;
}

}  // namespace uroce::device
