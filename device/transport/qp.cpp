#include "device/transport/qp.h"

#include <fmt/core.h>

namespace uroce::device {
namespace {

Service service_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return Service::kRc;
    case IBV_QPT_UC: return Service::kUc;
    case IBV_QPT_UD: return Service::kUd;
    default: return Service::kXrc;
  }
}

void merge(ibv_qp_attr& attr, const ibv_qp_attr& changes, int mask) {
  const auto take = [&](int bit, auto member) {
    if ((mask & bit) != 0) attr.*member = changes.*member;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_PATH_MIG_STATE, &ibv_qp_attr::path_mig_state);
  take(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
  attr.dest_qp_num &= kMask24;
}

}  // namespace

Qp::Qp(Fabric& lane, Qpn qpn, const QpInit& init)
    : fabric(lane),
      number(qpn),
      service(service_of(init.type)),
      queue(init.queue),
      type(init.type),
      pd(init.pd),
      srq(init.srq),
      recv_cq(init.recv_cq),
      send_cq(init.send_cq),
      requester(*this, init.send_ring),
      responder(*this, init),
      port(init.port),
      observer(init.observer),
      xrcd(init.xrcd) {}

Qp::~Qp() {
  requester.stop();
  responder.stop();
  // An XRC shadow may be replaced in a round, and a held completion points at its QP.
  if (fabric.holds_completions()) fabric.release_completions();
}

bool Qp::is_from_peer(const Arrival& arrival) const {
  if (!arrival.from_wire) {
    return service == Service::kUd || (arrival.packet.source == peer && link->is_local);
  }
  const Route& from = arrival.route;
  return from.port == port && (service == Service::kUd || (from.source == route.destination &&
                                                           from.destination == route.source));
}

Verdict Qp::deliver(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  Counters& counters = fabric.counters;
  if (port_is_down) [[unlikely]]
    return drop(counters.drop_port_down, "the port is down");
  if (current() < IBV_QPS_RTR || current() > IBV_QPS_SQE) [[unlikely]] {
    return drop(counters.drop_qp_state,
                current() == IBV_QPS_ERR ? nullptr : "it is not yet in RTR");
  }
  if (packet.service != service) [[unlikely]] {
    return drop(counters.drop_malformed, "the sender's QP is of another type");
  }
  if (!is_from_peer(arrival)) [[unlikely]] {
    return drop(counters.drop_wrong_source, "it is not from the connected peer's address and QP");
  }
  if (service == Service::kUd) return responder.on_datagram(arrival);
  if (is_response(packet.operation)) {
    requester.on_response(arrival);
    return Verdict::kDone;
  }
  if (!established) [[unlikely]] {
    if (type == IBV_QPT_XRC_SEND) {
      return drop(counters.drop_malformed, "an XRC initiator takes no requests");
    }
    established = true;
    if (current() == IBV_QPS_RTR) observer->on_async_event(IBV_EVENT_COMM_EST);
  }
  return responder.on_request(arrival);
}

Verdict Qp::drop(uint64_t& counter, const char* cause) {
  ++counter;
  if (fabric.explain && cause != nullptr) report(fmt::format("dropped a packet: {}", cause));
  return Verdict::kDone;
}

void Qp::report(const std::string& cause) {
  fabric.report(fmt::format("QP {:#x}: {}", raw(number), cause));
}

void Qp::modify(const ibv_qp_attr& changes, int mask) {
  const ibv_qp_state from = current();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? changes.qp_state : from;
  if (to == IBV_QPS_RESET) return reset();
  if (to == IBV_QPS_ERR) return enter_error();
  if (from != IBV_QPS_SQD) attr.en_sqd_async_notify = 0;
  merge(attr, changes, mask);
  peer = Qpn{attr.dest_qp_num};
  if ((mask & IBV_QP_PATH_MTU) != 0) mtu = 128U << attr.path_mtu;
  if ((mask & IBV_QP_RQ_PSN) != 0) responder.expected = Psn(changes.rq_psn);
  if ((mask & IBV_QP_SQ_PSN) != 0) requester.start(Psn(changes.sq_psn));
  set_state(to);
  if (to == IBV_QPS_SQD) requester.check_drained();
  if (to == IBV_QPS_RTS) ring();
}

ibv_qp_attr Qp::query() const {
  ibv_qp_attr result = attr;
  result.qp_state = result.cur_qp_state = current();
  result.sq_psn = requester.next_psn().value();
  result.rq_psn = responder.expected.value();
  result.sq_draining = current() == IBV_QPS_SQD && requester.is_draining() ? 1 : 0;
  return result;
}

void Qp::set_state(ibv_qp_state next) {
  state.store(next);
  review_short_path();
  fabric.state_changed(*this);
}

void Qp::set_port_down(bool is_down) {
  port_is_down = is_down;
  review_short_path();
}

void Qp::review_short_path() {
  sends_short = current() == IBV_QPS_RTS && !port_is_down && link && link->is_ring;
  responder.close_short_path();
}

void Qp::enter_error() {
  if (current() == IBV_QPS_ERR) return flush();
  finish_entering_error();
}

void Qp::finish_entering_error() {
  set_state(IBV_QPS_ERR);
  flush();
  if (srq != nullptr && xrcd == nullptr) observer->on_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  // A receive is posted with no fence, so one may slip past both its poster's look at the state
  // and this flush. It is caught by another flush a moment later.
  fabric.timers.set(*this, fabric.timers.now + kMillisecond);
}

void Qp::flush() {
  requester.flush();
  responder.flush();
}

void Qp::reset() {
  requester.reset();
  responder.stop();
  responder.own.reset();
  cancel();
  link.reset();
  attr = {};
  peer = {};
  route = {};
  established = doomed_ = false;
  set_state(IBV_QPS_RESET);
}

void Qp::doom(const char* cause) {
  if (doomed_ || current() == IBV_QPS_ERR) return;
  doomed_ = true;
  if (fabric.explain) report(cause);
  fabric.timers.set(*this, fabric.timers.now + 1);
}

void Qp::expire() {
  if (current() == IBV_QPS_ERR) return flush();
  state.store(IBV_QPS_ERR);
  observer->on_async_event(IBV_EVENT_QP_FATAL);
  finish_entering_error();
}

}  // namespace uroce::device
