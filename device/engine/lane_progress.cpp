// Who runs a lane, and when.
#include "device/engine/engine.h"
#include "device/engine/lane.h"
#include "device/transport/short_path.h"

namespace uroce::device {
namespace {

using Flush = WirePort::Flush;

constexpr Nanos kTick = kMillisecond;
constexpr Nanos kCrowdedTick = 8 * kTick;  // many threads ticking would crowd the CPUs further
constexpr uint32_t kPollsToDrive = 64;
constexpr uint32_t kPollsInTick = 4;  // fewer, and the thread takes over
constexpr uint32_t kPollsPerClock = 64;
// After the thread has served a request that the application was not polling for.
constexpr Nanos kServeOn = 5 * kMillisecond;
// Taken off that at each sign that the application would have served a request by itself.
constexpr Nanos kServeLess = kServeOn / 4;

constexpr Nanos kSoon = 50 * kMicrosecond;

Connection* short_link(const Qp& qp) {
  return qp.sends_short ? static_cast<ShmLink&>(*qp.link).connection() : nullptr;
}

}  // namespace

void Lane::flush(Flush reason) {
  for (WirePort* port : open_wires_) port->flush(reason, timers.now);
}

bool Lane::awaits_reply() const {
  return std::any_of(open_wires_.begin(), open_wires_.end(),
                     [&](const WirePort* port) { return port->awaits_reply(timers.now); });
}

void Lane::run_timers() {
  timers.expire();
  if (tap_) [[unlikely]]
    tap_->release(timers.now);
  run();
}

bool Lane::run_once(bool may_heat, Flush before, Flush afterwards) {
  const bool moved = shm.poll(*this, may_heat);
  return open_wires_.empty() ? run() || moved : run_wires(before, afterwards, moved);
}

// Packets are taken before timers run, so a thread that was kept off the CPU times nothing out.
bool Lane::run_wires(Flush before, Flush afterwards, bool has_moved) {
  bool moved = has_moved;
  timers.now = monotonic_now();
  flush(before);
  const uint32_t passive = passive_requests;
  const uint32_t made = completions;
  for (WirePort* port : open_wires_) moved |= port->receive(*this);
  moved |= run();
  if (!moved && timers.earliest() <= timers.now) run_timers();
  const bool was_written = passive != passive_requests;
  flush(was_written ? Flush::kWritten : afterwards);
  // The peer's ACK came with its write, so the application was polling for both and may as well
  // drive.
  if (was_written && made != completions && awaits_reply()) served_until_ -= kServeLess;
  return moved;
}

Nanos Lane::deadline() const {
  Nanos due = std::min(timers.earliest(), tap_ ? tap_->deadline() : kNever);
  if (has_waiters() || shm.needs_retry()) due = std::min(due, timers.now + kTick);
  const bool has_backlog = std::any_of(open_wires_.begin(), open_wires_.end(),
                                       [](const WirePort* port) { return port->has_backlog(); });
  return has_backlog || shm.needs_poll() ? std::min(due, timers.now + kSoon) : due;
}

void Lane::keep_deadline() {
  if (is_driven() || deadline() >= thread_due_) return;
  thread_due_ = 0;
  wake(engine.directory.waker());
}

void Lane::end_visit() {
  visits_.store(visits() + 1, std::memory_order_relaxed);
  should_yield_.store(!open_wires_.empty() && timers.now < served_until_,
                      std::memory_order_relaxed);
  keep_deadline();
}

void Lane::settle() {
  timers.now = monotonic_now();
  run();
  flush(Flush::kAll);
  keep_deadline();
}

bool Lane::try_ring(Qp& qp) {
  std::atomic<bool>* inside = lock.try_enter();
  if (inside == nullptr) [[unlikely]]
    return false;
  const BiasedLock::Guard guard(lock, *inside);
  Connection* link = short_link(qp);
  if (link == nullptr || qp.requester.unsent() != 1 || !qp.requester.send_short(qp, *this, *link))
      [[unlikely]]
    return false;
  if (!is_driven()) [[unlikely]]
    end_visit();
  return true;
}

void Lane::ring_any(Qp& qp) {
  if (!open_wires_.empty() || tap_) timers.now = monotonic_now();
  const bool may_wait = !open_wires_.empty() && !qp.is_reliable() && qp.link &&
                        !qp.link->is_local && qp.current() == IBV_QPS_RTS;
  if (!may_wait || !burst_.goes_on(timers.now) || qp.requester.unsent() >= Burst::kBatch)
    end_burst();
  if (may_wait) {
    burst_.on_post(timers.now);
    if (burst_.is_waiting() && qp.requester.unsent() != 0) queue_requester(qp);
  }
  qp.ring();
  flush(Flush::kPosted);
  if (may_wait) burst_.on_return(monotonic_now());
}

void Lane::end_burst() {
  if (!burst_.is_waiting() || !run()) return;
  flush(Flush::kAll);
}

void Lane::ring(Qp& qp) {
  const BiasedLock::Guard guard(lock);
  Connection* link = short_link(qp);
  uint32_t left = link != nullptr ? qp.requester.unsent() : UINT32_MAX;
  while (left - 1 < qp.requester.capacity() && qp.requester.send_short(qp, *this, *link)) --left;
  if (left != 0) ring_any(qp);
  if (!is_driven()) [[unlikely]]
    end_visit();
}

void Lane::check_clock() {
  timers.now = monotonic_now();
  run_timers();
  flush(Flush::kReceived);
  driver_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
  if (timers.now >= cool_at_) {
    cool_at_ = timers.now + kTick;
    shm.cool(timers.now, false);
  }
  if (is_driven() || polls() - polls_when_served_ < kPollsToDrive || timers.now < served_until_) {
    return;
  }
  driven_.store(true, std::memory_order_relaxed);
  shm.record().asleep.store(0);
  wake(engine.directory.waker());
}

bool Lane::poll() {
  const BiasedLock::Guard guard(lock);
  const uint32_t count = polls() + 1;
  polls_.store(count, std::memory_order_relaxed);
  completions_at_poll_ = completions;
  burst_.on_poll();
  const bool driven = is_driven();
  // Without a bias, other threads are using the lane, and may be watching another of its CQs.
  std::optional<Hold> hold;
  if (!guard.is_biased()) [[unlikely]]
    hold.emplace(*this);
  const bool moved = run_once(driven, driven ? Flush::kAll : Flush::kOverdue,
                              driven ? Flush::kReceived : Flush::kOverdue);
  if (count % kPollsPerClock == 0) [[unlikely]]
    check_clock();
  if (!driven) [[unlikely]]
    end_visit();
  return moved;
}

// It is not counted as a poll, so a lane that nobody waits on goes back to the thread.
void Lane::help() {
  if (!is_driven_by_caller() || !lock.is_cheap()) return;
  const BiasedLock::Guard guard(lock);
  if (!is_driven()) return;
  const Hold hold(*this);
  run_once(true, Flush::kAll, Flush::kAll);
}

void Lane::stop_driving(Nanos now) {
  polls_when_served_ = polls();
  driven_.store(false, std::memory_order_relaxed);
  shm.cool(now, true);
  thread_due_ = 0;
}

void Lane::hand_back() {
  const BiasedLock::Guard guard(lock);
  end_burst();
  polls_when_served_ = polls();
  if (!is_driven()) return;
  stop_driving(monotonic_now());
  wake(engine.directory.waker());
}

Lane::Served Lane::serve(Nanos now) {
  const bool was_driven = is_driven();
  if (was_driven) {
    if (now < tick_at_) return {};
    const bool is_yielding = yielding_.load(std::memory_order_relaxed);
    tick_at_ = now + (is_yielding ? kCrowdedTick : kTick);
    if (is_yielding) return {};
    if (const uint32_t count = polls();
        count - std::exchange(polls_at_tick_, count) >= kPollsInTick || lock.seems_held()) {
      return {};
    }
  }
  const bool was_in_use = lock.seems_held();
  const BiasedLock::Guard guard(lock);
  if (is_driven()) {
    // The application may have taken over, or come back, while this thread waited for the lock.
    if (!was_driven || polls() - polls_at_tick_ >= kPollsInTick) return {};
    stop_driving(now);
  }
  if (thread_due_ != 0) shm.record().asleep.store(0);
  thread_due_ = 0;
  timers.now = now;
  if (shm.needs_retry()) shm.on_readable();
  const bool is_unwatched = completions != completions_at_poll_ || polls() == polls_when_served_;
  const uint32_t passive = passive_requests;
  const uint32_t made = completions;
  const Hold hold(*this);
  const bool moved = run_once(true, Flush::kOverdue, Flush::kOverdue);
  run_timers();
  flush(Flush::kOverdue);
  if (was_in_use) {
    served_until_ -= kServeLess;
  } else if (passive != passive_requests && is_unwatched) {
    served_until_ = now + kServeOn;
  }
  return {moved, completions != made || awaits_reply()};
}

Nanos Lane::rest(Nanos now, std::vector<int>& sockets) {
  if (is_driven()) return std::max(tick_at_, now + kSoon);
  const BiasedLock::Guard guard(lock);
  if (is_driven()) return now + kTick;
  timers.now = now;
  shm.cool(now, true);
  for (const WirePort* port : open_wires_) sockets.push_back(port->fd());
  shm.record().asleep.exchange(1);
  thread_due_ = shm.record().rung.load(__ATOMIC_SEQ_CST) != 0 ? now : deadline();
  return thread_due_;
}

void Lane::on_connections_readable() {
  const BiasedLock::Guard guard(lock);
  shm.on_readable();
}

}  // namespace uroce::device
