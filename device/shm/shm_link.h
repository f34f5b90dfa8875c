// The way to one slot of this host. It outlives connections, and makes a new one when it has none.
#pragma once

#include "device/shm/connection.h"

namespace uroce::device {

class ShmPort;

class ShmLink final : public Link {
 public:
  ShmLink(ShmPort& port, Slot slot, Counters& counters)
      : port_(port), slot_(slot), counters_(counters) {
    is_local = is_ring = true;
  }

  [[gnu::flatten]] Sent transmit(const Route& route, Packet& run, Buffers payload) override;

  [[gnu::flatten]] bool shortcut(const Packet& request, Buffers local, bool awaited) override;
  void recall(Qpn source) override;
  bool peer_is_behind(Qpn source) override;
  std::optional<PeerQp> look_up(Qpn number) override;

  // False if no lane has the slot.
  [[gnu::noinline]] bool connect();
  // Whether a datagram would be blocked.
  bool is_full();

  // Null while there is none.
  Connection* connection() const { return connection_; }
  void offer(Connection& connection);
  void withdraw(const Connection& connection);

 private:
  [[gnu::cold, gnu::noinline]] Sent lose(const Packet& run);
  // How long the peer has consumed nothing, counting from the first time that this was asked.
  Nanos stall();
  [[gnu::noinline]] bool has_stalled();

  ShmPort& port_;
  const Slot slot_;
  Counters& counters_;
  Connection* connection_ = nullptr;
  bool was_connected_ = false;
  uint32_t stalled_at_ = 0;
  Nanos stalled_since_ = kNever;
  Nanos checked_at_ = 0;
  bool peer_can_run_ = true;
  Nanos last_copy_ = 0;
};

}  // namespace uroce::device
