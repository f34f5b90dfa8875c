#include "tests/sim/network.h"

namespace uroce::sim {
namespace {

constexpr uint32_t kMostTurns = 1'000'000;

}  // namespace

Network::Network(Medium medium, uint64_t seed, uint32_t window_bytes)
    : nodes{Node(0, seed, seed % 16 == 0), Node(1, ~seed, seed % 16 == 0)}, random_(seed) {
  for (const uint32_t side : {0U, 1U}) {
    const Weather decide = [this, side](const Packet& packet) { return fate_of(side, packet); };
    if (medium == Medium::kWire) {
      paths_[side] = std::make_shared<WirePath>(now, decide, nodes[side].route, window_bytes);
    } else {
      paths_[side] = std::make_shared<RingPath>(now, decide, side, medium != Medium::kRings);
    }
    nodes[side].link = paths_[side];
    nodes[side].timers.now = now;
  }
}

Fate Network::fate_of(uint32_t side, const Packet& packet) {
  const Fate fate = weather ? weather(side, packet) : Fate{};
  if (fate.is_lost || fate.flipped_bit || fate.delay != 0 || fate.copy_after) {
    note_trouble(now + fate.delay + fate.copy_after.value_or(0));
  }
  return fate;
}

void Network::stall(uint32_t side, Nanos end) {
  stalled_until_[side] = end;
  note_trouble(end);
}

bool Network::is_empty() const {
  return paths_[0]->arrives_at() == kNever && paths_[1]->arrives_at() == kNever;
}

Nanos Network::due(uint32_t side) const {
  const Node& node = nodes[side];
  const Nanos next =
      std::min({node.timers.earliest(), paths_[1 - side]->arrives_at(),
                paths_[side]->wakes_sender_at, node.has_waiters() ? retries_at_[side] : kNever});
  return std::max({next, now, stalled_until_[side]});
}

// In the order of a lane's round: reports, packets, waiting QPs, timers.
void Network::take_turn(uint32_t side) {
  Node& node = nodes[side];
  Path& out = *paths_[side];
  node.timers.now = now;
  // A report may come just too late for one round, while the packet after it is in time.
  if (std::min(out.wakes_sender_at, node.timers.earliest()) <= now || random_.percent(50)) {
    out.wakes_sender_at = kNever;
    out.reap(node);
  }
  paths_[1 - side]->deliver(node);
  node.run();
  node.timers.expire();
  retries_at_[side] = now + (node.run() ? kMicrosecond : kMillisecond);
  after_turn();
}

bool Network::take_turn_by(Nanos end) {
  const std::array times{due(0), due(1)};
  const uint32_t side = times[1] < times[0] ? 1 : 0;
  if (times[side] > end) return false;
  require(++turns_ < kMostTurns, "the nodes never come to rest");
  now = times[side];
  take_turn(side);
  return true;
}

void Network::run_until(Nanos end) {
  while (take_turn_by(end)) continue;
  now = end;
  // The fast path reads the clock only if the link has a window.
  for (Node& node : nodes) {
    if (node.link->window != nullptr) node.timers.now = now;
  }
}

void Network::settle() {
  while (take_turn_by(kNever - 1)) continue;
}

}  // namespace uroce::sim
