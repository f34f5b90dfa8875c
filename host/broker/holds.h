// Things that the broker keeps for as long as a process lives, though it has no connection.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "host/broker/devices.h"
#include "host/broker/event_loop.h"
#include "host/protocol/message.h"

namespace uroce::host {

class Holds {
 public:
  using Things = std::vector<std::shared_ptr<void>>;
  // A process, and what it asked for.
  using Name = std::tuple<pid_t, Kind, Netdevs>;

  explicit Holds(EventLoop& loop) : loop_(loop) {}

  // Replaces any hold of the same name. If the process cannot be watched, as from another PID
  // namespace, it lasts a few seconds.
  void add(const Name& name, Things things);
  bool empty() const { return holds_.empty(); }

 private:
  struct Hold {
    Fd pidfd;
    Subscription end;
    Things things;
  };

  EventLoop& loop_;
  std::map<Name, Hold> holds_;
};

}  // namespace uroce::host
