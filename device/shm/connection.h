// Two rings between this lane and another, and the socket whose hang-up ends them.
#pragma once

#include <optional>

#include "common/clock.h"
#include "device/shm/consumer.h"
#include "device/shm/peer.h"
#include "device/shm/producer.h"

namespace uroce::device {

// What a lane's connections have in common.
struct Endpoint {
  Directory& directory;
  uint32_t lane;
  Slot slot;
  Counters& counters;
  bool uses_ack_packets;
};

class Connection {
 public:
  // The side that connects makes the rings, and can write to them at once.
  Connection(const Endpoint& own, uint32_t id, Fd socket, std::optional<Slot> connected_to);

  // Reads the socket. False once the peer has gone, or has made no sense.
  bool on_readable();
  bool is_open() const { return rings_.has_value(); }
  void abandon() noexcept;

  Sent put(const Route& route, Packet& run, Buffers payload) {
    const Sent sent = rings_->producer.put(route, run, payload);
    if (sent == Sent::kYes) [[likely]]
      on_put(run);
    return sent;
  }
  std::byte* reserve(Operation operation, uint32_t length) {
    return rings_->producer.reserve(operation, length);
  }
  bool has_route(const Route& route) const { return rings_->producer.has_route(route); }
  void publish_short(const Packet& packet) {
    rings_->producer.publish_short(packet);
    on_put(packet);
  }
  // As Peer's. A peer that polls takes a frame sooner than the kernel copies.
  bool maps(const Packet& request) const { return peer_ && peer_->maps(request); }
  bool is_polled() const { return rings_->out.is_polled.load(__ATOMIC_RELAXED) != 0; }
  bool copy_mapped(const Packet& request, std::byte* local) {
    if (!peer_->copy_mapped(request, local)) return false;
    on_copy(request);
    return true;
  }
  void on_copy(const Packet& request) {
    ++own_.counters.direct_copies;
    own_.counters.direct_bytes += request.dma_length;
  }

  // Takes what has come, and reaps what has been consumed. True if anything moved.
  template <typename Owner>
  bool service(Owner& owner) {
    bool moved = rings_->producer.reap(owner);
    if (rings_->producer.lender.has_loans() && peer_) moved |= rings_->producer.lender.help(*peer_);
    if (heat == Heat::kHot ? rings_->consumer.has_batch() : has_frame()) {
      const Consumer::Taken taken = rings_->consumer.take(owner);
      if (taken.report) notify();
      moved |= taken.any;
    }
    return moved;
  }
  bool has_frame() const { return rings_->consumer.has_frame(); }

  void set_polled(bool polled) { rings_->in.is_polled.exchange(polled ? 1 : 0); }

  // After each of these, the peer neither reads the buffers that were lent nor is reading them.
  void recall(Qpn source);
  void recall(const std::byte* memory, uint64_t length, Qpn ended);

  Producer& producer() { return rings_->producer; }
  // Null until it has answered.
  Peer* peer() { return peer_ ? &*peer_ : nullptr; }
  int fd() const { return socket_.get(); }
  Slot slot() const { return slot_; }

  const uint32_t number;
  const bool was_made_here;

  // The port's record of how it polls this connection.
  enum class Heat : uint8_t { kCold, kHot, kCooling };
  Heat heat = Heat::kCold;
  bool is_hot() const { return heat == Heat::kHot && !has_hung_up; }
  bool is_listed = false;
  bool has_hung_up = false;
  uint8_t uses = 0;
  Nanos cooled_at = 0;

 private:
  struct Rings {
    Rings(const Endpoint& own, int file, bool made_here);
    Mapping mapping;
    Ring& out;
    Ring& in;
    Producer producer;
    Consumer consumer;
  };

  void on_put(const Packet& run) {
    ++own_.counters.shm_frames_sent;
    own_.counters.shm_bytes_sent += run.length;
    notify();
  }
  // With no fence, this may read "polled" just as the peer stops polling. The peer allows for that
  // by looking once more, a little later.
  void notify() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!is_polled() && peer_) peer_->ring();
  }
  void greet(int rings);
  bool on_hello(const Hello& hello, std::vector<Fd>& fds);

  const Endpoint& own_;
  Fd socket_;
  CopyRecord& peer_copy_;  // its copy to or from this process
  Slot slot_{};
  std::optional<Peer> peer_;
  std::optional<Rings> rings_;
};

}  // namespace uroce::device
