// One direction between two nodes: datagrams through the real codec, or the real shared ring.
#pragma once

#include "device/shm/consumer.h"
#include "device/wire/icrc.h"
#include "tests/sim/rig.h"

namespace uroce::sim {

constexpr Nanos kLatency = 5 * kMicrosecond;

// What happens to one packet, or to one run in a ring.
struct Fate {
  bool is_blocked = false;  // the sender has to try again
  bool is_lost = false;
  // A ring has none of these.
  Nanos delay = 0;
  std::optional<Nanos> copy_after;
  std::optional<uint32_t> flipped_bit;
};
using Weather = std::function<Fate(const Packet&)>;

class Path : public Link {
 public:
  Path(const Nanos& now, Weather weather) : now_(now), weather_(std::move(weather)) {}

  // When the far node next has something to take, and the taking.
  virtual Nanos arrives_at() const = 0;
  virtual void deliver(Node& sink) = 0;
  // Tells the near node what the far one has accepted.
  virtual void reap(Node& /*acceptor*/) {}

  // As Requester::send_short.
  virtual bool send_short(Qp& /*qp*/) { return false; }

  Nanos wakes_sender_at = kNever;

 protected:
  Fate fate_of(const Packet& packet);

  const Nanos& now_;

 private:
  Weather weather_;
};

class WirePath final : public Path {
 public:
  WirePath(const Nanos& now, Weather weather, const Route& route, uint32_t window_bytes);

  Sent transmit(const Route& route, Packet& run, Buffers payload) override;
  Nanos arrives_at() const override;
  void deliver(Node& sink) override;

 private:
  Sent send(const Packet& packet, Buffers& payload);

  const Route route_;
  Icrc icrc_;
  Window window_;
  std::multimap<Nanos, Bytes> in_flight_;
  Nanos waits_until_ = 0;
};

class RingPath final : public Path {
 public:
  // Only one path at a time has each `side`.
  RingPath(const Nanos& now, Weather weather, uint32_t side, bool uses_ack_packets);
  ~RingPath() override;

  Sent transmit(const Route& route, Packet& run, Buffers payload) override;
  bool send_short(Qp& qp) override;
  std::byte* reserve(Operation operation, uint32_t length);
  bool has_route(const Route& route) const { return producer_.has_route(route); }
  // There is no other process to copy to.
  static bool maps(const Packet&) { return false; }
  static bool is_polled() { return true; }
  static bool copy_mapped(const Packet&, std::byte*) { return false; }
  void publish_short(const Packet& packet);
  void recall(Qpn source) override { producer_.recall(source); }
  bool peer_is_behind(Qpn source) override { return producer_.holds_frame_of(source); }
  Nanos arrives_at() const override { return consumer_.has_frame() ? polled_at_ : kNever; }
  void deliver(Node& sink) override;
  void reap(Node& acceptor) override { producer_.reap(acceptor); }

  Ring& ring;

 private:
  const bool uses_ack_packets_;
  Counters counters_;
  Producer producer_;
  Consumer consumer_;
  Nanos polled_at_ = 0;
};

// Rings a doorbell as a lane does.
void ring(Qp& qp);

}  // namespace uroce::sim
