// The requester's completing half.
#include <fmt/core.h>

#include "device/transport/qp.h"

namespace uroce::device {

void Requester::on_accepted(Psn end) {
  const uint32_t count = end.since(Psn(acked_));
  if (count > high_ - acked_) [[unlikely]]
    return;
  const uint32_t wanted = acked_ + count;
  if (accepted_ == acked_ && sent_ == high_ && qp_.current() == IBV_QPS_RTS) [[likely]]
    retire_short(count);
  if (acked_ != wanted) [[unlikely]]
    acknowledge(wanted);
  resume();
}

void Requester::on_response(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  const bool is_answer = packet.operation != Operation::kAcknowledge;
  const bool is_ack = !is_answer && (packet.syndrome & syndrome::kKindMask) == 0;
  const uint32_t ahead = packet.psn.since(Psn(acked_));
  if (ahead >= high_ - acked_) {
    if (!heard_ && !is_answer) stray_ = is_ack ? packet.psn + 1 : packet.psn;
    return;
  }
  // Any response acknowledges the requests before it. If one of those wanted an answer of its
  // own, that answer was lost.
  const uint32_t end = acked_ + ahead + (is_ack ? 1 : 0);
  if (!acknowledge(end)) {
    recover();
  } else if (acked_ == end && is_answer) {
    on_answer(arrival);
  } else if (acked_ == end && !is_ack) {
    on_nak(packet.syndrome);
  }
  resume();
}

// Completes the WQEs that lie wholly before `end`. False if it stops at one that wants an answer.
bool Requester::acknowledge(uint32_t end) {
  if (end - acked_ > accepted_ - acked_) accepted_ = end;
  const uint32_t start = acked_;
  while (acked_ != accepted_ && done_ != begun_) {
    const Work work(ring_, done_);
    if (work.traits.kind != OpcodeTraits::kMessage) break;
    const uint32_t work_end = done_first_ + work.packets(qp_.mtu);
    const bool is_whole = work_end - acked_ <= accepted_ - acked_;
    advance(is_whole ? work_end : accepted_);
    if (is_whole) retire(work);
  }
  if (acked_ != start) note_progress(acked_ - start);
  return acked_ - start >= end - start;
}

// What acknowledge() does for a run of sends and writes of one packet, with no retry under way.
void Requester::retire_short(uint32_t most) {
  const uint32_t mtu = qp_.mtu;
  const uint32_t first = done_;
  const uint32_t end = first + std::min(most, next_ - first);
  uint32_t index = first;
  for (; index != end; ++index) {
    const Work work(ring_, index);
    if (work.opcode() > UROCEDV_WQE_SEND_IMM || work.length > mtu) break;
    if (work.is_signaled()) complete(work, index, UROCEDV_CQE_SUCCESS);
  }
  done_ = index;
  accepted_ = acked_ += index - first;
  done_first_ += index - first;
  if (index != first) note_progress(index - first);
}

void Requester::advance(uint32_t end) {
  const uint32_t count = end - acked_;
  if (count > sent_ - acked_) [[unlikely]] {
    // The first try got through after all.
    sent_ = end;
    unanswered_ = 0;
  }
  acked_ = end;
}

void Requester::note_progress(uint32_t count) {
  heard_ = moved_ = true;
  recovering_ = false;
  retries_ = rnr_retries_ = 0;
  if (qp_.link->window != nullptr && qp_.is_reliable()) open_window(count);
}

void Requester::check_drained() {
  if (is_draining() || qp_.attr.en_sqd_async_notify == 0) return;
  qp_.attr.en_sqd_async_notify = 0;
  qp_.observer->on_async_event(IBV_EVENT_SQ_DRAINED);
}

// Takes the response to the oldest WQE.
void Requester::on_answer(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  const Work work(ring_, done_);
  const bool atomic = is_atomic(work.traits.operation);
  const uint32_t offset = std::min((acked_ - done_first_) * qp_.mtu, work.length);
  const uint32_t remaining = work.traits.operation == Operation::kRead ? work.length - offset : 0;
  const uint32_t packets = packet_count(packet.length, qp_.mtu);
  const bool is_last = packet.length == remaining;
  const bool fits = is_last || (packet.length < remaining && packet.length == packets * qp_.mtu);
  if (work.traits.kind != OpcodeTraits::kAnswered || !fits || packets > high_ - acked_ ||
      atomic != (packet.operation == Operation::kAtomicAcknowledge)) {
    return fail(UROCEDV_CQE_BAD_RESP_ERR,
                "the response does not fit the request; do both ends have the same path MTU?");
  }
  if (work.writes_memory()) {
    BufferList list;
    const Status status = gather_list(work, list);
    if (status != UROCEDV_CQE_SUCCESS) return fail(status, nullptr);
    Buffers buffers(list.data());
    buffers.skip(offset + arrival.placed);
    const bool landed =
        atomic ? buffers.scatter(reinterpret_cast<const std::byte*>(&packet.swap_add), work.length)
               : buffers.scatter(arrival.payload, packet.length - arrival.placed);
    if (!landed) return fail(UROCEDV_CQE_LOC_PROT_ERR, nullptr);
  }
  if ((is_last || ((offset + packet.length) & (read_chunk() - 1)) == 0) && unanswered_ != 0)
    --unanswered_;
  if (packets > accepted_ - acked_) accepted_ = acked_ + packets;
  advance(acked_ + packets);
  note_progress(packets);
  if (is_last) retire(work);
  acknowledge(acked_);
}

void Requester::on_nak(uint8_t code) {
  Counters& counters = qp_.fabric.counters;
  if ((code & syndrome::kKindMask) == syndrome::kRnr) return on_rnr(code & syndrome::kValueMask);
  if (code == syndrome::kSequence) {
    ++counters.sequence_naks_received;
    return recover();
  }
  ++counters.error_naks_received;
  switch (code) {
    case syndrome::kInvalidRequest: return fail(UROCEDV_CQE_REM_INV_REQ_ERR, nullptr);
    case syndrome::kRemoteAccess: return fail(UROCEDV_CQE_REM_ACCESS_ERR, nullptr);
    case syndrome::kRemoteOperation: return fail(UROCEDV_CQE_REM_OP_ERR, nullptr);
    default: return fail(UROCEDV_CQE_BAD_RESP_ERR, "the peer sent a NAK with an unknown code");
  }
}

void Requester::resume() {
  if (next_ != posted()) qp_.fabric.queue_requester(qp_);
}

Requester::Step Requester::fail_in_order(Status status, const char* cause) {
  if (next_ == done_) fail(status, cause);
  return Step::kWait;
}

void Requester::fail(Status status, const char* cause) {
  const Work work(ring_, done_);
  if (qp_.fabric.explain) {
    qp_.report(fmt::format("{} of {} bytes failed: {}", work.traits.name, work.length,
                           cause != nullptr ? cause : explain(work, status)));
  }
  // Another thread may see the completion, and reuse the buffer, before flush() has run.
  if (qp_.link) qp_.link->recall(qp_.number);
  // The state changes first, so that whoever sees the completion sees the state too.
  qp_.state.store(qp_.is_reliable() ? IBV_QPS_ERR : IBV_QPS_SQE);
  retire(work, status);
  if (qp_.is_reliable()) return qp_.finish_entering_error();
  qp_.set_state(IBV_QPS_SQE);
  flush();
}

void Requester::flush() {
  stop();
  const uint32_t count = queued();
  if (count > ring_.count) return;
  for (uint32_t i = 0; i < count; ++i) retire(Work(ring_, done_), UROCEDV_CQE_WR_FLUSH_ERR);
}

}  // namespace uroce::device
