// The data-path half of the command interface.
#include <sched.h>

#include "common/error.h"
#include "device/engine/engine.h"

namespace uroce::device {
namespace {

template <typename Visit>
void for_each_lane(Lanes lanes, Visit visit) {
  for (uint32_t mask = lanes.mask; mask != 0; mask &= mask - 1) {
    visit(lanes.engine->lane(__builtin_ctz(mask)));
  }
}

// A thread's run of fruitless polls. A peer may need this CPU, so a long run yields it; and once a
// yield has been seen to run someone else, short runs do too.
class Idleness {
 public:
  void end() { polls_ = 0; }
  uint32_t extend(Lanes lanes) {
    if (++polls_ >= patience_) [[unlikely]]
      yield(lanes);
    return polls_;
  }

 private:
  static constexpr uint32_t kLeast = 32;
  static constexpr uint32_t kMost = 2048;
  static constexpr Nanos kSwitchTime = 2 * kMicrosecond;

  [[gnu::noinline]] void yield(Lanes lanes) {
    const Nanos start = monotonic_now();
    // With the CPU to itself, this thread is as likely to be caught here as anywhere.
    const bool is_crowded = patience_ == kLeast;
    if (is_crowded) for_each_lane(lanes, [](Lane& lane) { lane.set_yielding(true); });
    sched_yield();
    if (is_crowded) for_each_lane(lanes, [](Lane& lane) { lane.set_yielding(false); });
    patience_ = monotonic_now() - start > kSwitchTime ? kLeast : std::min(4 * patience_, kMost);
    polls_ = 0;
  }

  uint32_t polls_ = 0;
  uint32_t patience_ = kMost;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Idleness idleness;

constexpr uint32_t kPollsPerHelp = 4;

[[gnu::noinline]] void help_others(Lanes lanes) {
  lanes.engine->for_each_lane([&](Lane& lane) {
    if ((lanes.mask >> lane.index & 1) == 0) lane.help();
  });
}

// True if anything moved.
[[gnu::flatten]] bool poll(Lanes lanes) {
  bool moved = false;
  for_each_lane(lanes, [&](Lane& lane) {
    moved |= lane.poll();
    if (lane.should_yield()) [[unlikely]]
      sched_yield();
  });
  if (moved) {
    idleness.end();
  } else if (idleness.extend(lanes) % kPollsPerHelp == 1 && lanes.engine->lane_count() != 1) {
    help_others(lanes);
  }
  return moved;
}

// The thread may go to sleep now, so it gives up the other lanes that it drives, too.
void hand_back(Lanes lanes) {
  lanes.engine->for_each_lane([&](Lane& lane) {
    if ((lanes.mask >> lane.index & 1) != 0 || lane.is_driven_by_caller()) lane.hand_back();
  });
}

}  // namespace

const std::atomic<ibv_qp_state>& qp_state(const Qp& qp) noexcept { return qp.state; }

[[gnu::flatten]] void ring(Qp& qp) noexcept {
  contained([&] {
    if (!lane_of(qp).try_ring(qp)) [[unlikely]]
      lane_of(qp).ring(qp);
  });
}

[[gnu::flatten]] void progress(Cq& cq) noexcept {
  contained([&] { poll({cq.engine, cq.sharing.lanes()}); });
}

Lanes arm(Cq& cq, bool solicited_only, bool will_await) noexcept {
  const Lanes lanes{cq.engine, cq.sharing.lanes()};
  contained([&] {
    if (lanes.mask == 0) {
      const Engine::Pause pause(*cq.engine);
      return cq.arm(solicited_only);
    }
    {
      const BiasedLock::Guard guard(cq.engine->lane(__builtin_ctz(lanes.mask)).lock);
      cq.arm(solicited_only);
    }
    if (!will_await) hand_back(lanes);
  });
  return lanes;
}

bool await(Lanes lanes, Nanos limit, const std::function<bool()>& is_over) noexcept {
  constexpr Nanos kBetweenLooks = 4 * kMicrosecond;  // for what other threads bring about
  bool has_ended = false;
  contained([&] {
    const Nanos start = monotonic_now();
    for (Nanos now = start, looked_at = start; !has_ended; now = monotonic_now()) {
      if (now - start >= limit) return hand_back(lanes);
      if (!poll(lanes) && now - looked_at < kBetweenLooks) continue;
      looked_at = now;
      has_ended = is_over();
    }
  });
  return has_ended;
}

}  // namespace uroce::device
