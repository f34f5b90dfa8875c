#include "host/broker/network.h"

#include <linux/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"

namespace uroce::host {
namespace {

using Cache = std::unique_ptr<nl_cache, decltype(&nl_cache_free)>;

void check(int result) {
  if (result < 0) fail(EIO, "cannot read the network's state: {}", nl_geterror(result));
}

template <typename Object, typename Action>
void for_each_in(nl_cache* cache, Action action) {
  const Cache owner(cache, nl_cache_free);
  for (nl_object* each = nl_cache_get_first(cache); each; each = nl_cache_get_next(each)) {
    action(reinterpret_cast<Object*>(each));
  }
}

Gid to_gid(const nl_addr* address) {
  const unsigned length = address != nullptr ? nl_addr_get_len(address) : 0;
  if (length == 4) return Gid::from_ipv4(nl_addr_get_binary_addr(address));
  return length == 16 ? Gid::from_ipv6(nl_addr_get_binary_addr(address)) : Gid{};
}

Interface to_interface(rtnl_link* link) {
  constexpr unsigned kUp = IFF_UP | IFF_LOWER_UP;
  Interface result{rtnl_link_get_name(link), static_cast<uint32_t>(rtnl_link_get_ifindex(link)),
                   rtnl_link_get_mtu(link), (rtnl_link_get_flags(link) & kUp) == kUp};
  const nl_addr* mac = rtnl_link_get_addr(link);
  if (mac != nullptr && nl_addr_get_len(mac) == result.mac.size()) {
    std::memcpy(result.mac.data(), nl_addr_get_binary_addr(mac), result.mac.size());
  }
  return result;
}

void put_address(nl_msg* message, int attribute, const Gid& address) {
  const int length = address.is_ipv4() ? 4 : 16;
  check(nla_put(message, attribute, length, &address.bytes[16 - length]));
}

int read_route(nl_msg* message, void* result) {
  rtnl_route* route = nullptr;
  if (rtnl_route_parse(nlmsg_hdr(message), &route) < 0) return NL_STOP;
  if (rtnl_route_get_nnexthops(route) > 0) {
    *static_cast<std::optional<NextHop>*>(result) =
        NextHop{static_cast<uint32_t>(rtnl_route_nh_get_ifindex(rtnl_route_nexthop_n(route, 0))),
                to_gid(rtnl_route_get_pref_src(route)), rtnl_route_get_type(route) == RTN_LOCAL};
  }
  rtnl_route_put(route);
  return NL_STOP;
}

}  // namespace

Network::Socket Network::connect() {
  Socket socket(nl_socket_alloc(), nl_socket_free);
  check(socket ? nl_connect(socket.get(), NETLINK_ROUTE) : -NLE_NOMEM);
  nl_socket_disable_auto_ack(socket.get());
  return socket;
}

Network::Network() : changes_(connect()), queries_(connect()) {
  check(nl_socket_add_memberships(changes_.get(), RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
                                  RTNLGRP_IPV6_IFADDR, 0));
  load();
}

int Network::fd() const { return nl_socket_get_fd(changes_.get()); }

// Reading everything again is right even if some changes overflowed the socket.
bool Network::refresh() {
  int changes = 0;
  char ignored = 0;
  while (changes < 4096 && (recv(fd(), &ignored, 1, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)) {
    ++changes;
  }
  if (changes > 0) load();
  return changes > 0;
}

void Network::load() {
  std::vector<Interface> found;
  nl_cache* cache = nullptr;
  check(rtnl_link_alloc_cache(queries_.get(), AF_UNSPEC, &cache));
  for_each_in<rtnl_link>(cache, [&](rtnl_link* link) { found.push_back(to_interface(link)); });
  check(rtnl_addr_alloc_cache(queries_.get(), &cache));
  for_each_in<rtnl_addr>(cache, [&](rtnl_addr* address) {
    const Gid gid = to_gid(rtnl_addr_get_local(address));
    for (Interface& each : found) {
      if (static_cast<int>(each.index) == rtnl_addr_get_ifindex(address) && !gid.is_zero()) {
        each.addresses.push_back(gid);
      }
    }
  });
  interfaces_ = std::move(found);
}

const Interface* Network::find(const std::string& name) const {
  const auto found = std::ranges::find(interfaces_, name, &Interface::name);
  return found != interfaces_.end() ? &*found : nullptr;
}

const Interface* Network::find(uint32_t index) const {
  const auto found = std::ranges::find(interfaces_, index, &Interface::index);
  return found != interfaces_.end() ? &*found : nullptr;
}

uint32_t Network::owner_of(const Gid& address, uint32_t preferred) const {
  uint32_t owner = 0;
  for (const Interface& each : interfaces_) {
    const bool has = std::ranges::count(each.addresses, address) > 0;
    if (has && (owner == 0 || each.index == preferred)) owner = each.index;
  }
  return owner;
}

std::optional<NextHop> Network::route(const Gid& destination, const Gid& source,
                                      uint32_t ifindex) const {
  // The device reaches a local address even while the loopback interface is down.
  if (const uint32_t owner = owner_of(destination, ifindex)) {
    return NextHop{owner, source.is_zero() ? destination : source, true};
  }
  if (!source.is_zero() && source.is_ipv4() != destination.is_ipv4()) return {};

  const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> request(nlmsg_alloc_simple(RTM_GETROUTE, 0),
                                                               nlmsg_free);
  const uint8_t bits = destination.is_ipv4() ? 32 : 128;
  rtmsg header{.rtm_family = static_cast<uint8_t>(destination.is_ipv4() ? AF_INET : AF_INET6),
               .rtm_dst_len = bits,
               .rtm_src_len = source.is_zero() ? uint8_t{0} : bits};
  check(request ? nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO) : -NLE_NOMEM);
  put_address(request.get(), RTA_DST, destination);
  if (!source.is_zero()) put_address(request.get(), RTA_SRC, source);
  if (ifindex != 0) check(nla_put_u32(request.get(), RTA_OIF, ifindex));
  check(nl_send_auto(queries_.get(), request.get()));

  std::optional<NextHop> hop;
  nl_socket_modify_cb(queries_.get(), NL_CB_VALID, NL_CB_CUSTOM, read_route, &hop);
  nl_recvmsgs_default(queries_.get());
  nl_socket_modify_cb(queries_.get(), NL_CB_VALID, NL_CB_DEFAULT, nullptr, nullptr);
  if (hop && !source.is_zero()) hop->source = source;
  return hop;
}

}  // namespace uroce::host
