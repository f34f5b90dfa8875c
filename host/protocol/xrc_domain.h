// The file that holds an XRC domain, and the inode that names it.
//
// A holder has the file open with a lock, so the kernel keeps count of holders, dead or alive. The
// broker and the holders each remember the domain, and a new broker learns of it from them.
#pragma once

#include <map>

#include "common/fd.h"
#include "host/protocol/inode.h"

namespace uroce::host {

struct XrcDomain {
  Fd inode;  // kept open so that its number is not used again
  Fd file;   // not locked

  // Another descriptor for `file`. The domain is held until that is closed and unmapped.
  Fd hold() const;
  bool is_held() const;
};

using XrcDomains = std::map<InodeId, XrcDomain>;

// A descriptor for the same inode which, unlike a duplicate, drops no POSIX lock when it closes.
Fd pin_inode(int fd);
void forget_unheld(XrcDomains& domains);

}  // namespace uroce::host
