// The congestion window that all QPs on one lossy link share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/clock.h"

namespace uroce::device {

class Window {
 public:
  // `ceiling` is how many bytes the receiver is taken to buffer.
  explicit Window(uint32_t ceiling) : ceiling_(ceiling), limit_(std::min(ceiling, kInitial)) {}

  // How many more bytes may be in flight.
  uint32_t room() const { return limit_ > in_flight_ ? limit_ - in_flight_ : 0; }
  // How many to send before asking for an ACK, so that one comes while others are still in flight.
  uint32_t stride() const { return std::min(room(), std::max(limit_ / 4, kFloor)); }
  uint32_t limit() const { return limit_; }
  uint32_t in_flight() const { return in_flight_; }

  // Each byte that is charged is later either delivered or given up.
  void charge(uint32_t bytes) { in_flight_ += bytes; }
  void on_delivered(uint32_t bytes) {
    in_flight_ -= bytes;
    delivered_ += bytes;
    const uint64_t growth = lost_ ? uint64_t{bytes} * kStep / limit_ : bytes;
    limit_ = static_cast<uint32_t>(std::min<uint64_t>(ceiling_, limit_ + growth));
  }
  void give_up(uint32_t bytes) {
    in_flight_ -= bytes;
    ++setbacks_;
    steady_at_ = delivered_ + ceiling_;
  }
  void on_loss() {
    lost_ = true;
    limit_ = std::max(kFloor, limit_ / 4 * 3);
  }

  uint64_t delivered() const { return delivered_; }
  uint64_t setbacks() const { return setbacks_; }
  // Whether a whole window has been delivered with nothing given up.
  bool is_steady() const { return delivered_ >= steady_at_; }

  // The path is known to take at least this long.
  void expect_round_trip(Nanos time) {
    shortest_interval_ = std::max(shortest_interval_, 2 * time);
    probe_interval = std::max(probe_interval, shortest_interval_);
  }
  // One slow sample, such as a peer that was off its CPU, moves the interval only a little.
  void on_round_trip(Nanos time) {
    const Nanos wanted = std::min(3 * time, 4 * probe_interval);
    probe_interval = std::max(shortest_interval_, probe_interval + (wanted - probe_interval) / 8);
  }

  // How long a silence lasts before the first probe.
  Nanos probe_interval = 250 * kMicrosecond;

 private:
  static constexpr uint32_t kFloor = 16 << 10;
  static constexpr uint32_t kInitial = 64 << 10;
  static constexpr uint32_t kStep = 16 << 10;  // growth for each round trip, after a loss

  uint32_t ceiling_;
  uint32_t limit_;
  uint32_t in_flight_ = 0;
  bool lost_ = false;
  uint64_t delivered_ = 0;
  uint64_t setbacks_ = 0;
  uint64_t steady_at_ = ceiling_;
  Nanos shortest_interval_ = probe_interval;
};

}  // namespace uroce::device
