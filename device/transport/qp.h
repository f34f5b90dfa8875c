// A queue pair: its attributes and state, its requester and its responder.
#pragma once

#include <atomic>
#include <memory>

#include "device/transport/fabric.h"
#include "device/transport/requester.h"
#include "device/transport/responder.h"

namespace uroce::device {

struct alignas(kLine) Qp final : private Timer {
  Qp(Fabric& lane, Qpn qpn, const QpInit& init);
  ~Qp() override;

  // Runs the device after a doorbell.
  void ring() {
    if (current() == IBV_QPS_ERR) [[unlikely]]
      return flush();
    if (!requester_place.is_queued()) requester.run();
  }
  [[gnu::flatten]] Verdict deliver(const Arrival& arrival);
  Foresight foresee(const Packet& packet, uint32_t ahead);

  // Starts to fetch what a request needs: first this object, and then what it points to.
  void prefetch(bool is_deep) const {
    if (is_deep) return responder.own.prefetch();
    fetch_lines<2>(this);
    fetch_lines<2>(&responder);
  }

  // The caller sets `link` and `route` before the move to RTR.
  void modify(const ibv_qp_attr& changes, int mask);
  ibv_qp_attr query() const;
  // Moves to ERR, and flushes both queues.
  void enter_error();
  // The rest of that, for a caller that has stored the state and then reported the cause.
  void finish_entering_error();
  void set_state(ibv_qp_state next);
  // Ends the QP soon, from a place where it cannot be done at once.
  [[gnu::cold, gnu::noinline]] void doom(const char* cause);

  ibv_qp_state current() const { return state.load(std::memory_order_relaxed); }
  bool is_reliable() const { return device::is_reliable(service); }
  Sent transmit(Packet& packet, Buffers payload) {
    if (!port_is_down) [[likely]]
      return link->transmit(route, packet, payload);
    ++fabric.counters.drop_port_down;
    return Sent::kYes;
  }
  void set_port_down(bool is_down);
  // Follows any change to what `sends_short` rests on.
  void review_short_path();
  void report(const std::string& cause);

  Fabric& fabric;
  const Qpn number;
  const Service service;
  bool port_is_down = false;
  bool established = false;  // has had a request
  bool sends_short = false;  // its state, port and link allow Requester::send_short
  std::atomic<ibv_qp_state> state{IBV_QPS_RESET};
  uint32_t mtu = kMaxMtu;  // in bytes; the port's, on UD
  Qpn peer{};
  const uint32_t queue;
  const ibv_qp_type type;
  // An XRC target takes these three from the SRQ of each request.
  Pd pd;
  Srq* srq;
  Cq* recv_cq;
  Cq* const send_cq;
  std::shared_ptr<Link> link;
  Requester requester;
  Place<Qp> requester_place{this};
  Place<Qp> responder_place{this};
  Route route;
  alignas(kLine) Responder responder;

  ibv_qp_attr attr{};
  const uint32_t port;
  Observer* const observer;
  Xrcd* const xrcd;

 private:
  bool is_from_peer(const Arrival& arrival) const;
  void flush();
  void reset();
  [[gnu::cold, gnu::noinline]] Verdict drop(uint64_t& counter, const char* cause);
  void expire() override;

  bool doomed_ = false;
};

inline Access Responder::remote_access(const Packet& packet, uint64_t length,
                                       uint32_t rights) const {
  return {Key{packet.key}, qp_.pd, packet.address, length, rights, qp_.number};
}

inline bool Requester::has_most_unanswered() const {
  return unanswered_ >= std::max<uint32_t>(qp_.attr.max_rd_atomic, 1);
}

inline uint64_t Requester::aim_of(const Work& work, Service service) {
  const uint32_t ah = service == Service::kUd ? urocedv_from_le32(work.wqe.ah) : 0;
  return uint64_t{ah} << 32 | raw(slot_of(Qpn{urocedv_from_le32(work.wqe.target) & kMask24}));
}

inline Packet Requester::header(const Work& work, Service service) const {
  Packet packet{
      .service = service,
      .operation = work.traits.operation,
      .flags = static_cast<uint8_t>(work.traits.flags | Packet::kOnly),
      .destination = qp_.peer,
      .psn = Psn(sent_),
      .immediate = urocedv_from_le32(work.wqe.immediate),
      .source = qp_.number,
      .key = urocedv_from_le32(work.wqe.key),
      .dma_length = work.length,
      .srq = Qpn{urocedv_from_le32(work.wqe.target) & kMask24},
      .mtu = qp_.mtu,
      .address = urocedv_from_le64(work.wqe.remote_addr),
  };
  if (work.consumes_receive()) {
    packet.flags |= urocedv_send_wqe_solicited_of(work.control) * Packet::kSolicited;
  }
  if (is_reliable(service)) packet.flags |= Packet::kAckRequest;
  if (service == Service::kUd) {
    packet.destination = packet.srq;
    // The top bit asks for the QP's own Q_Key.
    if (packet.key >> 31 != 0) packet.key = qp_.attr.qkey;
  }
  return packet;
}

inline void Requester::complete(const Work& work, uint32_t index, Status status) {
  qp_.fabric.complete(
      qp_, *qp_.send_cq,
      {.control = urocedv_cqe_status_bits(status) | urocedv_cqe_opcode_bits(work.opcode()) |
                  urocedv_cqe_index_bits(index),
       .queue = qp_.queue,
       .byte_len = work.length});
}

inline void Requester::retire(const Work& work, Status status) {
  if (work.is_signaled() || status != UROCEDV_CQE_SUCCESS) complete(work, done_, status);
  if (next_ == done_) {
    if (begun_ == done_) ++begun_;
    ++next_;
    next_first_ = acked_;
  }
  ++done_;
  done_first_ = acked_;
  if (qp_.current() == IBV_QPS_SQD) [[unlikely]]
    check_drained();
}

inline void Fabric::complete_quietly(Qp& qp, Cq& cq, const Completion& completion) {
  ++completions;
  cq.write(completion, qp.number);
}

inline void Fabric::complete(Qp& qp, Cq& cq, const Completion& completion) {
  if (can_complete_quietly(cq)) [[likely]]
    return complete_quietly(qp, cq, completion);
  complete_any(qp, cq, completion);
}

}  // namespace uroce::device
