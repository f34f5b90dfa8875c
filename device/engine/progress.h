// The thread that serves passive targets, armed CQs, timers and the host.
#pragma once

#include <poll.h>

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "common/clock.h"
#include "common/spin_backoff.h"

namespace uroce::device {

class Engine;

class Progress {
 public:
  explicit Progress(Engine& engine);
  ~Progress();

 private:
  void run();
  bool serve(Nanos now);
  void work();
  // False if the application has closed a descriptor of ours.
  bool sleep();
  uint32_t visits() const;

  Engine& engine_;
  std::atomic<bool> stopping_{false};
  std::vector<int> sockets_;
  std::vector<pollfd> watched_;
  SpinBackoff backoff_;
  bool has_completed_ = false;
  bool is_busy_ = false;
  std::latch started_{1};
  std::thread thread_;
};

}  // namespace uroce::device
