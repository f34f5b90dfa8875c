// Two nodes, the paths between them, and virtual time.
#pragma once

#include "tests/sim/paths.h"
#include "tests/sim/random.h"

namespace uroce::sim {

enum class Medium : uint8_t { kWire, kRings, kRingsWithAcks };

class Network {
 public:
  Network(Medium medium, uint64_t seed, uint32_t window_bytes = 208 << 10);

  // Runs both nodes up to a time.
  void run_until(Nanos end);
  // Runs them until neither has a packet to take or a timer to wait for.
  void settle();
  // The node does nothing until then, as if it were kept off the CPU.
  void stall(uint32_t side, Nanos end);
  // Something has happened that may hold an answer up until then.
  void note_trouble(Nanos end) { troubled_until = std::max(troubled_until, end); }
  bool is_empty() const;

  Nanos now = kSecond;
  Nanos troubled_until = 0;
  // Decides for each packet that a side sends.
  std::function<Fate(uint32_t side, const Packet&)> weather;
  std::function<void()> after_turn = [] {};
  std::array<Node, 2> nodes;

 private:
  Fate fate_of(uint32_t side, const Packet& packet);
  Nanos due(uint32_t side) const;
  bool take_turn_by(Nanos end);
  void take_turn(uint32_t side);

  Random random_;
  std::array<std::shared_ptr<Path>, 2> paths_;  // by sender
  std::array<Nanos, 2> stalled_until_{};
  std::array<Nanos, 2> retries_at_{};
  uint32_t turns_ = 0;
};

}  // namespace uroce::sim
