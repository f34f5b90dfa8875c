// The data-path half of the command interface.
#include <sched.h>

#include "common/error.h"
#include "device/engine/engine.h"

namespace uroce::device {
namespace {

template <typename Visit>
void for_each_lane(const Cq& cq, Visit visit) {
  for (uint32_t lanes = cq.sharing.lanes(); lanes != 0; lanes &= lanes - 1) {
    visit(cq.engine->lane(__builtin_ctz(lanes)));
  }
}

// A thread's run of fruitless polls. A peer may need this CPU, so a long run yields it; and once a
// yield has been seen to run someone else, short runs do too.
class Idleness {
 public:
  void end() { polls_ = 0; }
  uint32_t extend(const Cq& cq) {
    if (++polls_ >= patience_) [[unlikely]]
      yield(cq);
    return polls_;
  }

 private:
  static constexpr uint32_t kLeast = 32;
  static constexpr uint32_t kMost = 2048;
  static constexpr Nanos kSwitchTime = 2 * kMicrosecond;

  [[gnu::noinline]] void yield(const Cq& cq) {
    const Nanos start = monotonic_now();
    // With the CPU to itself, this thread is as likely to be caught here as anywhere.
    const bool is_crowded = patience_ == kLeast;
    if (is_crowded) for_each_lane(cq, [](Lane& lane) { lane.set_yielding(true); });
    sched_yield();
    if (is_crowded) for_each_lane(cq, [](Lane& lane) { lane.set_yielding(false); });
    patience_ = monotonic_now() - start > kSwitchTime ? kLeast : std::min(4 * patience_, kMost);
    polls_ = 0;
  }

  uint32_t polls_ = 0;
  uint32_t patience_ = kMost;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Idleness idleness;

constexpr uint32_t kPollsPerHelp = 4;

[[gnu::noinline, gnu::flatten]] bool poll_lanes(const Cq& cq) {
  bool moved = false;
  for_each_lane(cq, [&](Lane& lane) {
    moved |= lane.poll();
    if (lane.should_yield()) [[unlikely]]
      sched_yield();
  });
  return moved;
}

[[gnu::noinline]] void help_others(const Cq& cq) {
  cq.engine->for_each_lane([&](Lane& lane) {
    if ((cq.sharing.lanes() >> lane.index & 1) == 0) lane.help();
  });
}

// Work that could not be done for want of memory is retried by a later call, or by a timer.
template <typename Call>
void contained(Call call) noexcept {
  try {
    call();
  } catch (const std::exception& error) {
    say_once(error.what());
  }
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
  contained([&] {
    const uint32_t lanes = cq.sharing.lanes();
    bool moved = false;
    if (lanes == 0 || (lanes & (lanes - 1)) != 0 ||
        !cq.engine->lane(__builtin_ctz(lanes)).try_poll(moved)) [[unlikely]] {
      moved = poll_lanes(cq);
    }
    if (moved) return idleness.end();
    if (idleness.extend(cq) % kPollsPerHelp == 1 && cq.engine->lane_count() != 1) help_others(cq);
  });
}

void arm(Cq& cq, bool solicited_only) noexcept {
  contained([&] {
    const uint32_t own = cq.sharing.lanes();
    if (own == 0) {
      const Engine::Pause pause(*cq.engine);
      return cq.arm(solicited_only);
    }
    // The thread may go to sleep now, so it gives up the other lanes that it drives, too.
    cq.engine->for_each_lane([&](Lane& lane) {
      if ((own >> lane.index & 1) != 0 || lane.is_driven_by_caller()) {
        lane.hand_back(own >> lane.index == 1 ? &cq : nullptr, solicited_only);
      }
    });
  });
}

}  // namespace uroce::device
