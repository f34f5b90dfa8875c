// An IP address and port, to and from the socket addresses that librdmacm passes.
#pragma once

#include <netinet/in.h>

#include <cstddef>
#include <cstdint>

#include "common/gid.h"

namespace uroce::cm {

struct Endpoint {
  sa_family_t family = AF_UNSPEC;
  Gid address;
  uint16_t port = 0;
  uint32_t scope = 0;

  // `size` is what the caller says that the address takes; throws if that is wrong.
  static Endpoint parse(const sockaddr_storage& storage, size_t size);
  static Endpoint parse(const sockaddr_in6& either_family);
  static Endpoint of(const Gid& address, uint16_t port);

  // Writes at most a sockaddr_in6, and returns the size.
  uint16_t store(void* to) const;
};

}  // namespace uroce::cm
