#include "host/cm/client/descriptor.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "common/error.h"

namespace uroce::cm {

Fd make_beacon(bool blocking) {
  const int type = SOCK_DGRAM | SOCK_CLOEXEC | (blocking ? 0 : SOCK_NONBLOCK);
  Fd beacon = Fd::for_program(checked(socket(AF_UNIX, type, 0), "make an event channel"));
  sockaddr_un name{.sun_family = AF_UNIX};
  auto* address = reinterpret_cast<sockaddr*>(&name);
  socklen_t size = sizeof name;
  checked(bind(beacon.get(), address, sizeof name.sun_family), "name an event channel");
  checked(getsockname(beacon.get(), address, &size), "name an event channel");
  checked(connect(beacon.get(), address, size), "connect an event channel");
  // Until it was connected, anyone could send to it.
  char byte = 0;
  while (recv(beacon.get(), &byte, 1, MSG_DONTWAIT) >= 0) {
  }
  return beacon;
}

bool is_blocking(int beacon) { return (std::max(fcntl(beacon, F_GETFL), 0) & O_NONBLOCK) == 0; }

void set_beacon(int beacon, bool lit) {
  char byte = 0;
  if (lit) {
    send(beacon, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  } else {
    recv(beacon, &byte, 1, MSG_DONTWAIT);
  }
}

bool await_beacon(int beacon) {
  char byte = 0;
  return recv(beacon, &byte, 1, MSG_PEEK) >= 0;
}

}  // namespace uroce::cm
