// Sockets that live among an application's descriptors.
#pragma once

#include "common/fd.h"
#include "host/protocol/inode.h"

namespace uroce::cm {

// Remembers which socket a number names. An application may close any descriptor and use its
// number again, and must not then get our bytes.
class KnownSocket {
 public:
  KnownSocket() = default;
  explicit KnownSocket(int fd) : fd_(fd), inode_(host::inode_id(fd)) {}
  // -1 if the number no longer names that socket.
  int get() const { return fd_ >= 0 && host::names(fd_, inode_) ? fd_ : -1; }

 private:
  int fd_ = -1;
  host::InodeId inode_;
};

// An event channel's descriptor is a datagram socket that is connected to itself, and holds one
// byte while events wait. Peeking at it blocks just as the kernel's device does: it honours
// O_NONBLOCK and SA_RESTART, and is a cancellation point.
Fd make_beacon(bool blocking);
// True, too, if it has been closed.
bool is_blocking(int beacon);
void set_beacon(int beacon, bool lit);
// False, with errno set, if it did not light.
bool await_beacon(int beacon);

}  // namespace uroce::cm
