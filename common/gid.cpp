#include "common/gid.h"

#include <arpa/inet.h>

namespace uroce {

std::string Gid::text() const {
  char buffer[INET6_ADDRSTRLEN];
  return is_ipv4() ? inet_ntop(AF_INET, &bytes[12], buffer, sizeof buffer)
                   : inet_ntop(AF_INET6, bytes.data(), buffer, sizeof buffer);
}

}  // namespace uroce
