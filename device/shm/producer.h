// The writing end of a ring.
#pragma once

#include <array>

#include "device/core/link.h"
#include "device/shm/frame.h"
#include "device/shm/loans.h"

namespace uroce::device {

// Told of the requests that a peer has carried out.
class Acceptor {
 public:
  virtual void on_accepted(Qpn requester, Psn end) = 0;

 protected:
  ~Acceptor() = default;
};

class Producer {
 public:
  // `wants_acks` asks for ACK packets, where consuming a frame would otherwise stand for one.
  Producer(Ring& ring, bool wants_acks) : lender(ring), ring_(ring), wants_acks_(wants_acks) {}

  // As Link::transmit. A run whose `mtu` is 0 is a packet from the wire, for another lane.
  Sent put(const Route& route, Packet& run, Buffers payload);
  // Whether put() would take a datagram.
  bool has_room() const;

  // Frees what the consumer has finished with. True if there was any.
  bool reap(Acceptor& acceptor) {
    if (reaped_ == head_) return false;
    // The application has stopped posting to poll.
    if (is_unannounced_) announce();
    const uint64_t consumed = ring_.consumed.load();
    return static_cast<uint32_t>(consumed) != reaped_ && reap_to(consumed, acceptor);
  }
  // How far the consumer has got. It reports only some frames, so reap() may not have seen them.
  uint32_t consumed() const;
  bool holds_frame_of(Qpn requester) const;
  void recall(Qpn requester);

  // How much of the data area to use. It bounds the memory of a lane with many peers.
  void set_span(uint32_t bytes) { span_ = bytes; }

  Lender lender;

 private:
  struct Pending {
    Qpn requester{};  // 0 unless the frame is a reliable request
    Psn end;
    uint32_t data_end = 0;
    bool stands_for_ack = false;
  };

  [[gnu::noinline]] bool reap_to(uint64_t consumed, Acceptor& acceptor);
  [[gnu::noinline]] bool put_route(const Route& route);
  Sent put(Packet& run, Buffers payload, Service service, Operation operation, uint32_t length);
  [[gnu::noinline, gnu::flatten]] Sent put_any(const Route& route, Packet& run, Buffers payload);
  [[gnu::noinline]] Sent put_payload(Frame& frame, Packet& run, Buffers payload, bool& is_loan);
  void announce() {
    ring_.announced.store(head_);
    is_unannounced_ = false;
  }
  uint32_t data_start(uint32_t length) const;
  std::byte* reserve(Frame& frame, uint32_t length);
  void publish(Frame& frame, uint32_t source, Pending pending);

  Ring& ring_;
  const bool wants_acks_;
  bool is_unannounced_ = false;
  uint32_t head_ = 0;
  uint32_t reaped_ = 0;
  uint32_t refusals_ = 0;
  // Positions in the data area. They run on, and skip to the next lap to wrap.
  uint32_t data_head_ = 0;
  uint32_t data_tail_ = 0;
  uint32_t span_ = Ring::kDataSize;
  uint32_t populated_ = 0;
  Route route_;  // as the consumer has it
  std::array<Pending, Ring::kFrames> pending_;
};

}  // namespace uroce::device
