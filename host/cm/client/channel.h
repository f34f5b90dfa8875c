// An event channel's descriptor, and how the application reads it.
#pragma once

#include <unistd.h>

#include <chrono>

#include "common/thread_state.h"
#include "host/cm/client/descriptor.h"

namespace uroce::cm {

// Programs tear down while their event thread runs, and rping loses that race in two ways. From
// rdma-core 65 the thread polls, the id is destroyed with its event, and the read blocks for ever.
// Before that, the thread reads again after the channel has been closed. The kernel has both races,
// but here events come just as the program tears down, so that thread gets a moment.
class Channel {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Channel(int fd) : beacon_(fd) {}

  void set_readable(bool readable) {
    if (readable) lit_at_ = Clock::now();
    set_beacon(beacon_.get(), readable);
  }
  void on_read(bool has_event) {
    reader_ = gettid();
    blocks_ |= !has_event;
    is_reader_away_ = has_event;
    read_at_ = Clock::now();
  }

  // Whether destroying an id should wait for the reader. `empties` says that it has all the events.
  bool awaits_reader(bool empties) const {
    if (!is_reader_away_ || reader_ == gettid() || !is_blocking(beacon_.get())) return false;
    if (!blocks_) return empties && Clock::now() < lit_at_ + kTimeToRead;
    return Clock::now() < read_at_ + kTimeToReturn && thread_state(reader_) == 'R';
  }

 private:
  static constexpr std::chrono::milliseconds kTimeToRead{250};
  static constexpr std::chrono::milliseconds kTimeToReturn{50};

  KnownSocket beacon_;
  pid_t reader_ = 0;
  bool blocks_ = false;  // so the application does not count on poll()
  bool is_reader_away_ = false;
  Clock::time_point lit_at_;
  Clock::time_point read_at_;
};

}  // namespace uroce::cm
