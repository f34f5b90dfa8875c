// The writing end of a ring.
#pragma once

#include <array>

#include "device/core/link.h"
#include "device/shm/frame.h"
#include "device/shm/loans.h"

namespace uroce::device {

class Producer {
 public:
  // `wants_acks` asks for ACK packets, where consuming a frame would otherwise stand for one.
  Producer(Ring& ring, bool wants_acks) : lender(ring), ring_(ring), wants_acks_(wants_acks) {}

  // As Link::transmit. A run whose `mtu` is 0 is a packet from the wire, for another lane.
  [[gnu::flatten]] Sent put(const Route& route, Packet& run, Buffers payload);
  // The same in two steps, for a whole request of one packet. The first says where its payload
  // goes, or is null if there is no room. Nothing is taken until the second.
  std::byte* reserve(Operation operation, uint32_t length) {
    if (is_full()) [[unlikely]]
      return nullptr;
    return length <= Frame::inline_room(operation) ? next_frame().inline_payload(operation)
                                                   : find_data(length);
  }
  void publish_short(const Packet& packet) { publish(packet, packet.flags, 0, 1); }
  // A datagram can go that way only by the route that the consumer has.
  bool has_route(const Route& route) const { return route == route_; }
  // Whether put() would take a datagram.
  bool has_room() const;

  // Frees what the consumer has finished with. True if there was any.
  // `acceptor.on_accepted(requester, end)` is told of the requests that were carried out.
  template <typename Acceptor>
  bool reap(Acceptor& acceptor) {
    if (reaped_ == head_) return false;
    // The application has stopped posting to poll.
    if (is_unannounced_) announce();
    if (to_warm_ != 0) warm();
    const uint64_t consumed = ring_.consumed.load();
    return static_cast<uint32_t>(consumed) != reaped_ && reap_to(consumed, acceptor);
  }
  bool is_unused() const { return head_ == 0 && reaped_ == 0; }
  // How far the consumer has got. It reports only some frames, so reap() may not have seen them.
  uint32_t consumed() const;
  bool holds_frame_of(Qpn requester) const;
  void recall(Qpn requester);

  // How much of the data area to use. It bounds the memory of a lane with many peers.
  void set_span(uint32_t bytes) { span_ = bytes; }

  Lender lender;

 private:
  static constexpr uint32_t kAnnounceEvery = 32;
  static constexpr uint32_t kStream = 12;  // frames

  struct Pending {
    Qpn requester{};  // 0 unless the frame is a reliable request
    Psn end;
    uint32_t data_end = 0;
    bool stands_for_ack = false;
  };

  template <typename Acceptor>
  [[gnu::noinline, gnu::flatten]] bool reap_to(uint64_t consumed, Acceptor& acceptor);
  [[gnu::noinline]] bool put_route(const Route& route);
  bool is_full() const { return head_ - reaped_ == Ring::kFrames; }
  Frame& next_frame() const { return ring_.frame(head_); }
  void announce() {
    ring_.announced.store(head_);
    is_unannounced_ = false;
  }
  [[gnu::noinline]] void warm();
  [[gnu::noinline]] bool fill_long(std::byte* to, Buffers payload, uint32_t length, uint8_t& flags);
  uint32_t data_start(uint32_t length, bool is_empty) const;
  [[gnu::noinline]] std::byte* find_data(uint32_t length);
  inline void publish(const Packet& run, uint8_t flags, uint32_t notes, uint32_t packets);
  inline void publish(Frame& frame, uint32_t source, Pending pending, bool may_stream);

  Ring& ring_;
  const bool wants_acks_;
  bool is_unannounced_ = false;
  uint32_t head_ = 0;
  uint32_t reaped_ = 0;
  uint32_t refusals_ = 0;
  // Positions in the data area. They run on, and skip to the next lap to wrap.
  uint32_t data_head_ = 0;
  uint32_t data_tail_ = 0;
  uint32_t found_end_ = 0;  // of the room that find_data() last gave
  uint32_t to_warm_ = 0;
  uint32_t span_ = Ring::kDataSize;
  uint32_t populated_ = 0;
  uint32_t slow_fills_ = 0;   // in a row
  uint32_t dirty_fills_ = 0;  // still to come
  Route route_;               // as the consumer has it
  std::array<Pending, Ring::kFrames> pending_;
};

inline void Producer::publish(const Packet& run, uint8_t flags, uint32_t notes, uint32_t packets) {
  Frame& frame = next_frame();
  if (run.length > Frame::inline_room(run.operation) && (notes & Frame::kLoan) == 0) {
    data_head_ = found_end_;
    to_warm_ = head_ == reaped_ && run.has(Packet::kOnly) ? run.length : 0;
    if (to_warm_ != 0) flags |= Frame::kLeaveClean;
  }
  frame.service = static_cast<uint8_t>(run.service);
  frame.operation = static_cast<uint8_t>(run.operation);
  frame.flags = flags;
  frame.syndrome = run.syndrome;
  frame.destination.set(raw(run.destination));
  frame.psn.set(run.psn.value());
  frame.length.set(run.length);
  frame.immediate.set(run.immediate);
  if (run.service >= Service::kUd)
    frame.selector.set(run.service == Service::kUd ? run.key : raw(run.srq));
  if (Frame::has_remote(run.operation)) {
    frame.remote.key.set(run.key);
    frame.remote.dma_length.set(run.dma_length);
    frame.remote.address.set(run.address);
    if (run.length == 0) {
      frame.remote.operands[0].set(run.swap_add);
      frame.remote.operands[1].set(run.compare);
    }
  }
  Pending pending;
  uint32_t source = raw(run.source) | notes;
  if (packets != 0) [[likely]] {
    source |= (__builtin_ctz(run.mtu) - 7) << 24;
    if (!is_response(run.operation) && run.has(Packet::kAckRequest)) {
      pending = {
          .requester = run.source,
          .end = run.psn + packets,
          .stands_for_ack = run.operation <= Operation::kWrite && (notes & Frame::kWantsAck) == 0};
    }
  }
  // Reads and atomics go too few at a time for their consumer to wait for a batch.
  publish(frame, source, pending, run.operation <= Operation::kWrite);
}

inline void Producer::publish(Frame& frame, uint32_t source, Pending pending, bool may_stream) {
  const uint32_t index = head_;
  const uint32_t ahead = index - reaped_;
  Ring& ring = ring_;
  if (pending.stands_for_ack || ahead >= Ring::kFrames / 2 ||
      data_head_ - data_tail_ >= span_ / 2) {
    source |= Frame::kReport;
  }
  const bool is_streaming = may_stream && ahead >= kStream;
  frame.source.set(source | (is_streaming ? uint32_t{Frame::kStreaming} : 0));
  frame.stamp.store(index + 1);
  head_ = index + 1;
  pending.data_end = data_head_;
  pending_[index % Ring::kFrames] = pending;
  if (is_streaming) {
    is_unannounced_ = true;
    if ((index + 1) % kAnnounceEvery == 0) announce();
  }
  claim_line(&ring.frame(index + 11));
}

template <typename Acceptor>
bool Producer::reap_to(uint64_t consumed, Acceptor& acceptor) {
  const auto end = static_cast<uint32_t>(consumed);
  const uint32_t first = reaped_;
  if (end - first > head_ - first) [[unlikely]]
    return false;
  // The frames are read back only if the consumer has refused one.
  const bool any_refused = consumed >> 32 != refusals_;
  refusals_ = static_cast<uint32_t>(consumed >> 32);
  if (lender.has_loans()) lender.settle(first, end);
  reaped_ = end;
  data_tail_ = pending_[(end - 1) % Ring::kFrames].data_end;
  // One report covers a QP's consecutive frames.
  Qpn requester{};
  Psn accepted;
  for (uint32_t index = first; index != end; ++index) {
    const Pending& pending = pending_[index % Ring::kFrames];
    if (!pending.stands_for_ack) continue;
    if (any_refused && ring_.frame(index).stamp.load() != index + 1) continue;
    if (requester != pending.requester && requester != Qpn{})
      acceptor.on_accepted(requester, accepted);
    requester = pending.requester;
    accepted = pending.end;
  }
  if (requester != Qpn{}) acceptor.on_accepted(requester, accepted);
  return true;
}

}  // namespace uroce::device
