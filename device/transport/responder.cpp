// The responder's checks of sequence and form, and what it does when a request fails.
#include "device/transport/responder.h"

#include <fmt/core.h>

#include "device/transport/qp.h"

namespace uroce::device {

Verdict Responder::on_request(const Arrival& arrival) {
  close_short_path();
  const Packet& packet = arrival.packet;
  if (!qp_.is_reliable() && packet.has(Packet::kFirst)) {
    // On UC, any first packet starts afresh.
    expected = packet.psn;
    in_message_ = false;
  }
  if (packet.psn != expected) [[unlikely]]
    return on_unexpected(packet);
  Outcome outcome = check_form(packet);
  if (outcome == Outcome::kDone) [[likely]]
    outcome = execute(arrival);
  if (outcome != Outcome::kDone) [[unlikely]]
    return refuse(arrival, outcome);

  operation_ = packet.operation;
  return accept(arrival);
}

Verdict Responder::accept(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  const bool is_last = packet.has(Packet::kLast);
  expected = expected + packet_count(packet.span(), qp_.mtu);
  nak_sent_ = false;
  // A NAK that has not left yet is no longer true.
  owed_code_ = syndrome::kAck;
  in_message_ = !is_last;
  if (is_last) ++msn;
  if (!arrival.link_acknowledges && qp_.is_reliable() && packet.operation <= Operation::kWrite &&
      (packet.flags & (Packet::kAckRequest | Packet::kLast)) != 0) {
    owe(syndrome::kAck);
  }
  if (arrival.link_acknowledges && qp_.service <= Service::kUc && is_last && !has_receive_ &&
      !owes_ && answer_count_ == 0 && qp_.current() != IBV_QPS_ERR) {
    short_source_ = qp_.peer;
    short_queue_ = qp_.srq != nullptr ? &qp_.srq->queue : &own;
  }
  return Verdict::kAccepted;
}

Verdict Responder::on_unexpected(const Packet& packet) {
  Counters& counters = qp_.fabric.counters;
  if (!qp_.is_reliable()) {
    ++counters.drop_sequence;
    in_message_ = false;
  } else if (packet.psn.before(expected)) {
    ++counters.duplicates;
    answer_again(packet);
  } else {
    ++counters.drop_sequence;
    if (!nak_sent_) {
      ++counters.sequence_naks_sent;
      nak_sent_ = true;
      owe(syndrome::kSequence);
    }
  }
  return Verdict::kDone;
}

Responder::Outcome Responder::check_form(const Packet& packet) {
  const bool follows =
      packet.has(Packet::kFirst) ? !in_message_ : in_message_ && packet.operation == operation_;
  const bool is_possible =
      packet.operation <= Operation::kWrite || (packet.has(Packet::kOnly) && qp_.is_reliable());
  if (!follows || !is_possible) [[unlikely]] {
    return because(Outcome::kInvalid, "its opcode is out of sequence");
  }
  if (qp_.service == Service::kXrc && qp_.srq == nullptr) [[unlikely]] {
    return because(Outcome::kInvalid, "it names no SRQ of this XRC domain");
  }
  const uint32_t mtu = qp_.mtu;
  bool fits = packet.has(Packet::kLast) || (packet.length != 0 && (packet.length & (mtu - 1)) == 0);
  if (packet.mtu != mtu) {
    // A run hides its packets' sizes, so this refuses what a wire would.
    fits = packet.mtu == 0
               ? fits && packet.length <= mtu
               : packet.has(Packet::kOnly) && packet.span() <= std::min(mtu, packet.mtu);
  }
  return fits ? Outcome::kDone : because(Outcome::kInvalid, "the two QPs have different path MTUs");
}

Verdict Responder::refuse(const Arrival& arrival, Outcome outcome) {
  if (qp_.current() == IBV_QPS_ERR) return Verdict::kDone;
  Counters& counters = qp_.fabric.counters;
  // An application that has yet to poll its last receives is about to post more.
  if (outcome == Outcome::kNoReceive && arrival.can_wait &&
      (qp_.fabric.holds_completions() || !qp_.recv_cq->is_empty())) {
    return Verdict::kWait;
  }
  const bool spoils_receive = outcome == Outcome::kTooLong || outcome == Outcome::kBadReceive;
  if (!qp_.is_reliable() && !spoils_receive) {
    ++(outcome == Outcome::kNoReceive ? counters.drop_no_receive : counters.drop_access);
    if (outcome == Outcome::kNoReceive) because(outcome, "no receive is posted");
    in_message_ = false;
    return Verdict::kDone;
  }
  if (outcome == Outcome::kNoReceive) {
    ++counters.rnr_naks_sent;
    nak_sent_ = true;
    owe(syndrome::kRnr | (qp_.attr.min_rnr_timer & syndrome::kValueMask));
    return Verdict::kDone;
  }
  if (qp_.is_reliable()) {
    ++counters.error_naks_sent;
    owe(outcome == Outcome::kAccessError  ? syndrome::kRemoteAccess
        : outcome == Outcome::kBadReceive ? syndrome::kRemoteOperation
                                          : syndrome::kInvalidRequest);
    // At once, as the application may end as soon as it hears.
    respond();
    if (qp_.current() == IBV_QPS_ERR) return Verdict::kDone;
  }
  qp_.state.store(IBV_QPS_ERR);
  if (spoils_receive) {
    fail_receive(outcome == Outcome::kTooLong ? UROCEDV_CQE_LOC_LEN_ERR : UROCEDV_CQE_LOC_PROT_ERR);
  } else {
    qp_.observer->on_async_event(outcome == Outcome::kAccessError ? IBV_EVENT_QP_ACCESS_ERR
                                                                  : IBV_EVENT_QP_REQ_ERR);
  }
  qp_.finish_entering_error();
  return Verdict::kDone;
}

Responder::Outcome Responder::because(Outcome outcome, const char* cause) {
  if (qp_.fabric.explain) qp_.report(fmt::format("refused an incoming request: {}", cause));
  return outcome;
}

Responder::Outcome Responder::denied(const Access& access, Outcome outcome) {
  return qp_.fabric.explain ? because(outcome, qp_.fabric.keys.explain(access).c_str()) : outcome;
}

Responder::Outcome Responder::too_long(uint64_t needed, uint64_t room) {
  if (!qp_.fabric.explain) return Outcome::kTooLong;
  const std::string cause =
      fmt::format("it needs {} bytes {}, but the receive holds {}", needed,
                  qp_.service == Service::kUd ? "with its 40-byte GRH" : "or more", room);
  return because(Outcome::kTooLong, cause.c_str());
}

void Responder::flush() {
  in_message_ = false;
  if (has_receive_) fail_receive(UROCEDV_CQE_WR_FLUSH_ERR);
  for (uint32_t left = qp_.srq == nullptr ? own.waiting() : 0; left != 0 && take_receive();
       --left) {
    fail_receive(UROCEDV_CQE_WR_FLUSH_ERR);
  }
}

void Responder::stop() {
  // The ACK tells the peer that the answers before it were lost, which is now true.
  answer_count_ = 0;
  if (owes_) respond();
  qp_.responder_place.leave();
  if (has_receive_ && qp_.srq != nullptr) fail_receive(UROCEDV_CQE_WR_FLUSH_ERR);
  in_message_ = has_receive_ = nak_sent_ = owes_ = false;
  expected = {};
  msn = 0;
  saved_ = {};
}

}  // namespace uroce::device
