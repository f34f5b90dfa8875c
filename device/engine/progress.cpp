#include "device/engine/progress.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "common/error.h"
#include "common/signals_blocked.h"
#include "device/engine/engine.h"

namespace uroce::device {
namespace {

constexpr Nanos kSpin = 20 * kMicrosecond;
constexpr Nanos kLongestWork = kMillisecond;  // before a look at the descriptors
// Nothing wakes this thread if a raw system call closes its descriptors.
constexpr Nanos kLongestSleep = kSecond;

// A short slice lets this thread preempt a spinning application when it wakes. Kernels before 6.12
// ignore it.
void ask_for_short_slices() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime = 100 * kMicrosecond;
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Progress::Progress(Engine& engine) : engine_(engine) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
  // A peer that finds no thread in the directory gives up direct copies for good.
  started_.wait();
}

Progress::~Progress() {
  stopping_ = true;
  wake(engine_.directory.waker());
  thread_.join();
}

void Progress::run() {
  pthread_setname_np(pthread_self(), "uroce");
  engine_.directory.layout().thread.store(gettid());
  started_.count_down();
  ask_for_short_slices();
  while (!stopping_) {
    try {
      work();
      if (!sleep()) {
        engine_.report_fatal("the program closed a descriptor that the device was using");
        break;
      }
    } catch (const std::exception& error) {
      // Most likely memory or descriptors have run out, and that may pass.
      say_once(error.what());
      const timespec pause = to_timespec(10 * kMillisecond);
      nanosleep(&pause, nullptr);
    }
  }
  engine_.directory.layout().thread.exchange(0);
}

bool Progress::serve(Nanos now) {
  bool moved = false;
  engine_.for_each_lane([&](Lane& lane) {
    const Lane::Served served = lane.serve(now);
    moved |= served.moved;
    has_completed_ |= served.completed;
  });
  return moved;
}

uint32_t Progress::visits() const {
  uint32_t sum = 0;
  engine_.for_each_lane([&](const Lane& lane) { sum += lane.visits(); });
  return sum;
}

// Serves until there is nothing more, lingering a little in case a stream goes on.
void Progress::work() {
  const Nanos start = monotonic_now();
  bool has_moved = std::exchange(is_busy_, false);
  has_completed_ = false;
  Nanos spinning_since = kNever;
  uint32_t visits_before = 0;
  for (Nanos now = start; now - start < kLongestWork; now = monotonic_now()) {
    if (serve(now)) {
      if (spinning_since != kNever) backoff_.on_success();
      spinning_since = kNever;
      has_moved = true;
    } else if (!has_moved || has_completed_ || !backoff_.should_spin()) {
      return;
    } else if (spinning_since == kNever) {
      spinning_since = now;
      visits_before = visits();
    } else if (now - spinning_since > kSpin || visits() != visits_before) {
      return backoff_.on_failure();
    }
  }
  is_busy_ = true;
}

bool Progress::sleep() {
  const Nanos now = monotonic_now();
  Nanos due = is_busy_ ? now : kNever;
  sockets_.clear();
  watched_.assign({{engine_.directory.waker(), POLLIN}, {engine_.host->fd(), POLLIN}});
  engine_.for_each_lane([&](Lane& lane) {
    watched_.push_back({lane.shm.fd(), POLLIN});
    if (!is_busy_) due = std::min(due, lane.rest(now, sockets_));
  });
  const size_t lanes = watched_.size() - 2;
  for (const int socket : sockets_) watched_.push_back({socket, POLLIN});

  const timespec timeout = to_timespec(std::clamp<Nanos>(due - now, 0, kLongestSleep));
  if (ppoll(watched_.data(), watched_.size(), &timeout, nullptr) <= 0) return true;
  for (const pollfd& entry : watched_) {
    if ((entry.revents & POLLNVAL) != 0) return false;
  }
  eventfd_t count = 0;
  if (watched_[0].revents != 0) eventfd_read(watched_[0].fd, &count);
  if (watched_[1].revents != 0) engine_.service_host();
  for (size_t i = 0; i < lanes; ++i) {
    if (watched_[2 + i].revents != 0) engine_.lane(i).on_connections_readable();
  }
  return true;
}

}  // namespace uroce::device
