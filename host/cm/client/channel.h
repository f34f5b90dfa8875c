// An event channel's descriptor, and how the application reads it.
#pragma once

#include <fcntl.h>

#include <chrono>
#include <thread>

#include "host/cm/client/descriptor.h"

namespace uroce::cm {

// Destroying an id takes back its unread events. A thread that has just seen one through poll()
// would then block for ever in rdma_get_cm_event, as rping's does from rdma-core 65. The kernel has
// the same race, but events come here just as the program tears down, so that thread gets a moment.
class Channel {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Channel(int fd) : beacon_(fd) {}

  void set_readable(bool readable) {
    if (readable) lit_at_ = Clock::now();
    set_beacon(beacon_.get(), readable);
  }
  void on_event_read() { reader_ = std::this_thread::get_id(); }
  // So the application does not count on poll().
  void on_read_blocked() { blocks_ = true; }

  // Until when another thread may be on its way from poll() to the channel's events.
  Clock::time_point awaited_until() const {
    const bool is_polled = !blocks_ && reader_ != std::thread::id() &&
                           reader_ != std::this_thread::get_id() &&
                           (fcntl(beacon_.get(), F_GETFL) & O_NONBLOCK) == 0;
    return is_polled ? lit_at_ + kGrace : Clock::time_point();
  }

 private:
  static constexpr std::chrono::milliseconds kGrace{250};

  KnownSocket beacon_;
  std::thread::id reader_;
  bool blocks_ = false;
  Clock::time_point lit_at_;
};

}  // namespace uroce::cm
