// Capture and fault injection, between a lane's transport and its links. A lane has a tap only if
// the options ask for either. The lane's lock is held across every call.
#pragma once

#include <memory>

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
};

}  // namespace uroce::device
