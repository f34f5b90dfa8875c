// The responder's sending half: answers in PSN order, then one ACK or NAK for all the rest.
#include "device/transport/qp.h"

namespace uroce::device {
namespace {

// A long read takes turns with the lane's other work.
constexpr uint32_t kBytesInOneTurn = 1 << 20;

}  // namespace

Responder::Answer Responder::read_answer(const Packet& packet) const {
  return {.operation = Operation::kReadResponse,
          .psn = packet.psn,
          .key = Key{packet.key},
          .pd = qp_.pd,
          .remaining = packet.dma_length,
          .value = packet.address};
}

Access Responder::read_access(const Answer& read) const {
  return {read.key, read.pd, read.value, read.remaining, IBV_ACCESS_REMOTE_READ, qp_.number};
}

// A requester that asks for more with the queue full no longer needs the oldest answer, if that
// is only a repeat.
bool Responder::make_room_for_answer() {
  if (answer_count_ == answers_.size() && answer(0).is_repeat) drop_first_answer();
  return answer_count_ < answers_.size();
}

void Responder::drop_first_answer() {
  ++first_answer_;
  --answer_count_;
}

void Responder::queue_answer(const Answer& next) {
  answer(answer_count_++) = next;
  // It acknowledges all before it.
  if (!next.is_repeat) owes_ = false;
  qp_.fabric.queue_responder(qp_);
}

// The answer to a duplicate request, if it has one. A read is done again; an atomic is not.
std::optional<Responder::Answer> Responder::repeat_of(const Packet& packet) const {
  if (packet.operation <= Operation::kWrite) return std::nullopt;
  if (packet.operation == Operation::kRead) {
    const bool is_allowed =
        packet.dma_length <= kMaxMessage &&
        packet_count(packet.dma_length, qp_.mtu) <= expected.since(packet.psn) &&
        (qp_.attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0;
    return is_allowed ? std::optional(read_answer(packet)) : std::nullopt;
  }
  if (!is_atomic(packet.operation)) {
    return Answer{.operation = Operation::kReadResponse, .psn = packet.psn};
  }
  for (uint32_t age = 1; age <= saved_.size(); ++age) {
    const SavedAtomic& saved = saved_[(atomics_saved_ - age) % saved_.size()];
    if (saved.is_valid && saved.psn == packet.psn) {
      return Answer{
          .operation = Operation::kAtomicAcknowledge, .psn = saved.psn, .value = saved.original};
    }
  }
  return std::nullopt;
}

void Responder::answer_again(const Packet& packet) {
  std::optional<Answer> again = repeat_of(packet);
  if (!again) {
    if (!owes_) owe(syndrome::kAck);
    return;
  }
  // The requester has gone back, and will ask again for all that follows.
  while (answer_count_ != 0) {
    const Answer& last = answer(answer_count_ - 1);
    if ((last.psn + (packet_count(last.remaining, qp_.mtu) - 1)).before(packet.psn)) break;
    --answer_count_;
  }
  again->is_repeat = true;
  if (make_room_for_answer()) queue_answer(*again);
}

void Responder::owe(uint8_t code) {
  owes_ = true;
  owed_code_ = code;
  qp_.fabric.queue_responder(qp_);
}

Packet Responder::response(Operation operation, Psn psn, uint8_t code) const {
  return {.service = qp_.service,
          .operation = operation,
          .flags = Packet::kOnly,
          .syndrome = code,
          .destination = qp_.peer,
          .psn = psn,
          .immediate = msn & kMask24,
          .source = qp_.number,
          .mtu = qp_.mtu};
}

// Sends the next run of the first answer. `budget` is a multiple of the MTU.
Sent Responder::send_answer(uint32_t& budget) {
  Answer& first = answer(0);
  Packet packet = response(first.operation, first.psn);
  Buffer source{nullptr, std::min(first.remaining, budget)};
  if (first.operation == Operation::kAtomicAcknowledge) packet.swap_add = first.value;
  if (first.remaining != 0) {
    source.data = qp_.fabric.keys.find_remote(read_access(first));
    if (source.data == nullptr) return Sent::kFault;
    packet.length = source.length;
    // A window may close with no word to the link.
    if (!first.is_repeat && qp_.service == Service::kRc &&
        !qp_.fabric.keys.record(first.key).is_window()) {
      packet.flags |= Packet::kLendable;
    }
    if (first.started) packet.flags &= ~Packet::kFirst;
    if (packet.length != first.remaining) packet.flags &= ~Packet::kLast;
  }
  const Sent sent = qp_.transmit(packet, Buffers(&source));
  if (sent != Sent::kYes) return sent;
  const uint32_t packets = packet_count(packet.length, qp_.mtu);
  budget -= packets * qp_.mtu;
  first.started = true;
  first.psn = first.psn + packets;
  first.value += packet.length;
  first.remaining -= packet.length;
  if (first.remaining == 0) drop_first_answer();
  return sent;
}

// The memory has gone since the read was accepted. False if the link has no room to say so.
bool Responder::fail_first_answer() {
  const Answer failed = answer(0);
  if (failed.is_repeat) {
    // Most likely a stale copy of a finished read, which must not end the connection.
    Packet nak = response(Operation::kAcknowledge, failed.psn, syndrome::kRemoteAccess);
    if (qp_.transmit(nak, {}) == Sent::kBlocked) return false;
    drop_first_answer();
    return true;
  }
  denied(read_access(failed));
  ++qp_.fabric.counters.error_naks_sent;
  answer_count_ = 0;
  expected = failed.psn;
  owe(syndrome::kRemoteAccess);
  if (qp_.current() == IBV_QPS_ERR) return true;
  qp_.state.store(IBV_QPS_ERR);
  qp_.observer->on_async_event(IBV_EVENT_QP_ACCESS_ERR);
  qp_.finish_entering_error();
  return true;
}

bool Responder::respond() {
  uint32_t budget = kBytesInOneTurn;
  while (answer_count_ != 0 && budget != 0) {
    const Sent sent = send_answer(budget);
    if (sent == Sent::kBlocked || (sent == Sent::kFault && !fail_first_answer())) break;
  }
  bool moved = budget != kBytesInOneTurn;
  if (answer_count_ == 0 && owes_) {
    const Psn psn = owed_code_ == syndrome::kAck ? expected - 1 : expected;
    Packet packet = response(Operation::kAcknowledge, psn, owed_code_);
    owes_ = qp_.transmit(packet, {}) == Sent::kBlocked;
    moved |= !owes_;
  }
  if (answer_count_ != 0 || owes_) qp_.fabric.queue_responder(qp_);
  return moved;
}

}  // namespace uroce::device
