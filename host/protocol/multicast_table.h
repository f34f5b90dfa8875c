// Which lanes of this host are in which multicast groups. The broker writes it, and every sender
// reads it. A reader that races with a change may see a lane which is not in the group; the lane
// drops what it has not joined.
#pragma once

#include <vector>

#include "common/fd.h"
#include "common/gid.h"
#include "common/mapping.h"
#include "common/numbers.h"

namespace uroce::host {

class MulticastTable {
 public:
  static constexpr uint32_t kMaxGroups = 4096;

  static Fd make_file();
  explicit MulticastTable(int file);

  // Throws ENOMEM if the table is full.
  void join(const Gid& group, Slot slot);
  void leave(const Gid& group, Slot slot);
  // Replaces the contents of `slots`.
  void members(const Gid& group, std::vector<Slot>& slots) const;

 private:
  struct Entry;
  struct Layout;
  Entry* find(const Gid& group) const;

  Mapping mapping_;
};

}  // namespace uroce::host
