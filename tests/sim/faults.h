// The faults of one simulation. All of them end at a time that the seed picks.
#pragma once

#include "tests/sim/network.h"

namespace uroce::sim {

class Faults {
 public:
  Faults(Network& network, Random& random, bool on_wire)
      : network_(network),
        random_(random),
        // A ring loses frames only while its consumer is stopped.
        loses_(on_wire || random.percent(25)),
        loss_(chance(loses_, 30)),
        duplication_(chance(on_wire, 30)),
        reordering_(chance(on_wire, 30)),
        corruption_(chance(on_wire, 10)),
        blocking_(chance(true, 50)),
        outages_(chance(true, 4)),
        calm_at_(network.now + random.pick({1, 10, 100, 1000}) * kMillisecond) {}

  bool are_over() const { return network_.now >= calm_at_; }
  void end() { calm_at_ = network_.now; }

  Fate decide(uint32_t side) {
    if (are_over()) return {};
    if (random_.percent(blocking_)) return {.is_blocked = true};
    if (network_.now < cut_until_[side] || random_.percent(loss_)) return {.is_lost = true};
    Fate fate;
    if (random_.percent(reordering_)) fate.delay = some_time();
    if (random_.percent(duplication_)) fate.copy_after = some_time();
    if (random_.percent(corruption_)) fate.flipped_bit = random_.below(1 << 16);
    return fate;
  }

  // Now and then, cuts one direction or both, or keeps a node off its CPU.
  void tick() {
    if (are_over() || !random_.percent(outages_)) return;
    const Nanos end = std::min(calm_at_, network_.now + 8 * some_time());
    const uint32_t side = random_.below(2);
    if (!loses_ || random_.percent(30)) return network_.stall(side, end);
    cut_until_[side] = cut_until_[random_.below(2)] = end;
  }

 private:
  uint32_t chance(bool applies, uint32_t most) {
    return applies && random_.percent(60) ? 1 + random_.below(most) : 0;
  }
  // From less than a packet's flight to more than an ACK timeout.
  Nanos some_time() {
    return random_.below(random_.pick({4, 20, 20, 100, 1000, 50'000}) * kMicrosecond);
  }

  Network& network_;
  Random& random_;
  const bool loses_;
  // In percent.
  const uint32_t loss_;
  const uint32_t duplication_;
  const uint32_t reordering_;
  const uint32_t corruption_;
  const uint32_t blocking_;
  const uint32_t outages_;
  Nanos calm_at_;
  std::array<Nanos, 2> cut_until_{};
};

}  // namespace uroce::sim
