// A queue pair: its attributes and state, its requester and its responder.
#pragma once

#include <atomic>
#include <memory>

#include "device/transport/fabric.h"
#include "device/transport/requester.h"
#include "device/transport/responder.h"

namespace uroce::device {

struct Qp final : private Timer {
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
  void report(const std::string& cause);

  Fabric& fabric;
  const Qpn number;
  const Service service;
  bool port_is_down = false;
  bool established = false;  // has had a request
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
  Place<Qp> requester_place{this};
  Place<Qp> responder_place{this};
  Requester requester;
  Route route;
  Responder responder;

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

inline void Fabric::complete(Qp& qp, Cq& cq, const Completion& completion) {
  ++completions;
  if (holding_) [[unlikely]]
    return hold(qp, cq, completion);
  if (!cq.push(completion, qp.number, timers)) [[unlikely]] {
    qp.doom("its CQ has overrun: make the CQ larger, or poll it sooner");
  }
}

}  // namespace uroce::device
