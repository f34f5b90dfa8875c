// Capture and fault injection, between a lane's transport and its links. A lane has a tap only if
// the options ask for either. The lane's lock is held across every call.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/options.h"

namespace uroce::device {

class Capture;

class Tap {
 public:
  Tap(const Options& options, Counters& counters);
  ~Tap();

  // Null when off.
  Capture* capture();
  void abandon() noexcept;

  // A link that passes single packets on to `inner`, always with a Window, so that the transport
  // treats it as lossy. It captures them itself unless `inner` is on the wire.
  std::shared_ptr<Link> wrap(std::shared_ptr<Link> inner, bool on_wire);

  // Sends the delayed packets that are due.
  void release(Nanos now);
  Nanos deadline() const;

 private:
  class TappedLink;

  // A packet on its way through, with its own copy of the payload.
  struct Held {
    std::shared_ptr<Link> inner;
    bool on_wire;
    Route route;
    Packet packet;
    std::vector<std::byte> payload;
    bool offered = false;  // to the link, which had no room
  };

  Sent admit(Held held);
  bool is_stuck(const Link& link) const;
  void pass_after(Nanos delay, Held held);
  bool pass(Held& held);
  bool happens(double chance);

  Faults faults_;
  Counters& counters_;
  std::unique_ptr<Capture> capture_;
  uint64_t random_;
  std::multimap<Nanos, Held> held_;  // by when each is due
  Nanos retry_at_ = 0;               // after a link had no room
  std::map<Link*, std::weak_ptr<Link>> wrappers_;
};

}  // namespace uroce::device
