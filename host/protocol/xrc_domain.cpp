#include "host/protocol/xrc_domain.h"

#include <fcntl.h>

#include "common/error.h"

namespace uroce::host {
namespace {

// Far from the contents, which the device may lock for its own ends.
flock64 holder_lock(short type) { return {.l_type = type, .l_start = 1 << 30, .l_len = 1}; }

Fd reopen(int fd, int flags) {
  return Fd(checked(open(fmt::format("/proc/thread-self/fd/{}", fd).c_str(), flags | O_CLOEXEC),
                    "open an XRC domain's file"));
}

}  // namespace

Fd XrcDomain::hold() const {
  Fd holder = reopen(file.get(), O_RDWR);
  flock64 lock = holder_lock(F_RDLCK);
  checked(fcntl64(holder.get(), F_OFD_SETLK, &lock), "lock an XRC domain");
  return holder;
}

bool XrcDomain::is_held() const {
  flock64 lock = holder_lock(F_WRLCK);
  return fcntl64(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Fd pin_inode(int fd) {
  inode_id(fd);  // for EBADF, where /proc would say ENOENT
  return reopen(fd, O_PATH);
}

void forget_unheld(XrcDomains& domains) {
  std::erase_if(domains, [](const auto& entry) { return !entry.second.is_held(); });
}

}  // namespace uroce::host
