#include "host/cm/client/endpoint.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::cm {

Endpoint Endpoint::parse(const sockaddr_storage& storage, size_t size) {
  sockaddr_in6 head;
  std::memcpy(&head, &storage, sizeof head);
  const Endpoint endpoint = parse(head);
  if (size != endpoint.store(&head)) fail(EINVAL, "the address has the wrong size for its family");
  return endpoint;
}

Endpoint Endpoint::parse(const sockaddr_in6& either_family) {
  const sa_family_t family = either_family.sin6_family;
  const uint16_t port = ntohs(either_family.sin6_port);
  if (family == AF_INET6) {
    const bool is_scoped = IN6_IS_ADDR_LINKLOCAL(&either_family.sin6_addr) ||
                           IN6_IS_ADDR_MC_LINKLOCAL(&either_family.sin6_addr);
    return {family, Gid::from_ipv6(&either_family.sin6_addr), port,
            is_scoped ? either_family.sin6_scope_id : 0};
  }
  if (family == AF_INET) {
    sockaddr_in ipv4;
    std::memcpy(&ipv4, &either_family, sizeof ipv4);
    return {family, Gid::from_ipv4(&ipv4.sin_addr), port};
  }
  if (family != AF_UNSPEC) fail(EAFNOSUPPORT, "only IPv4 and IPv6 addresses are supported");
  return {};
}

Endpoint Endpoint::of(const Gid& address, uint16_t port) {
  return {static_cast<sa_family_t>(address.is_ipv4() ? AF_INET : AF_INET6), address, port};
}

uint16_t Endpoint::store(void* to) const {
  if (family == AF_INET) {
    sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&ipv4.sin_addr, &address.bytes[12], sizeof ipv4.sin_addr);
    std::memcpy(to, &ipv4, sizeof ipv4);
    return sizeof ipv4;
  }
  if (family == AF_INET6) {
    sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope};
    std::memcpy(&ipv6.sin6_addr, address.bytes.data(), sizeof ipv6.sin6_addr);
    std::memcpy(to, &ipv6, sizeof ipv6);
    return sizeof ipv6;
  }
  return 0;
}

}  // namespace uroce::cm
