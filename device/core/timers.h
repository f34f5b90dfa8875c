// Deadlines, in whatever time the owner hands in.
#pragma once

#include <map>

#include "common/clock.h"

namespace uroce::device {

class Timers;

class Timer {
 public:
  Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  virtual ~Timer() { cancel(); }

  bool is_set() const { return owner_ != nullptr; }
  void cancel();

 private:
  friend class Timers;
  using Queue = std::multimap<Nanos, Timer*>;
  virtual void expire() = 0;

  Timers* owner_ = nullptr;
  Queue::iterator position_;
  Queue::node_type node_;  // kept while unset, so that setting never allocates
};

class Timers {
 public:
  // Exact inside expire(). Elsewhere it may be old, as the fast paths read no clock.
  Nanos now = 0;

  void set(Timer& timer, Nanos deadline);
  Nanos earliest() const { return earliest_; }
  // Runs each timer that is due at `now`. One that is set again meanwhile must be set later.
  void expire();

 private:
  friend class Timer;
  void update_earliest() { earliest_ = queue_.empty() ? kNever : queue_.begin()->first; }

  Timer::Queue queue_;
  Nanos earliest_ = kNever;
};

}  // namespace uroce::device
