// The broker's one thread: descriptors and timers.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "common/clock.h"
#include "common/fd.h"

namespace uroce::host {

// Cancels a watch or a timer when it is dropped, which a callback may do to its own.
using Subscription = std::shared_ptr<void>;

class EventLoop {
 public:
  using Callback = std::function<void()>;

  EventLoop();

  // Level-triggered; a hang-up also calls. One watch for a descriptor, dropped before it is closed.
  [[nodiscard]] Subscription watch(int fd, Callback callback, uint32_t events = EPOLLIN);
  // Changes the events of a watch.
  void rewatch(int fd, uint32_t events);
  // Calls once, when monotonic_now() has reached `time`.
  [[nodiscard]] Subscription at(Nanos time, Callback callback);

  // Waits for something to do, and does it. A callback that throws is abandoned.
  void turn();

 private:
  int milliseconds_to_wait() const;

  Fd epoll_;
  std::map<int, std::shared_ptr<Callback>> watches_;
  std::map<std::pair<Nanos, uint64_t>, Callback> timers_;
  uint64_t timers_made_ = 0;
};

}  // namespace uroce::host
