// The sockets that share port 4791 on one interface. The first is the broker's.
//
// The kernel numbers them as they are bound, and closing one renumbers another. So none is closed
// until all are: each is parked, as a descriptor in flight, in a socket pair called the keeper,
// which every user of the group holds. A socket whose lane has gone waits for the next lane. A new
// broker is handed the keeper, and finds there the sockets and the table of their slots.
#pragma once

#include <span>
#include <vector>

#include "common/fd.h"
#include "common/mapping.h"
#include "common/numbers.h"
#include "host/broker/network.h"

namespace uroce::host {

class SocketGroup {
 public:
  static constexpr size_t kMaxSockets = 512;
  using Keeper = std::pair<Fd, Fd>;  // the end to park at, and the end to look in

  // Throws a SetupError with EADDRINUSE if anything else has the port.
  explicit SocketGroup(const Interface& link);
  explicit SocketGroup(Keeper keeper);

  uint32_t ifindex() const;
  int own_socket() const { return sockets_.front().get(); }
  const Keeper& keeper() const { return keeper_; }

  // The socket that now gets the slot's packets.
  int assign(Slot slot, const void* owner);
  // The owner's sockets leave `groups`, the multicast groups that it had joined.
  void release(const void* owner, std::span<const Gid> groups);

 private:
  struct Table;
  std::span<Le32> slots() const;
  void add_socket();
  void park(int fd) const;

  Keeper keeper_;
  Mapping table_;
  std::vector<Fd> sockets_;
  // A slot with no owner belongs to a client of an earlier broker, which may only be stopped.
  std::vector<const void*> owners_;
};

}  // namespace uroce::host
