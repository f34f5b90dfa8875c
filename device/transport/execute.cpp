// What each request does to memory and to the receive queue.
#include "device/transport/qp.h"

namespace uroce::device {
namespace {

constexpr uint32_t kFlushWholeRegion = 1;
constexpr uint32_t kWord = sizeof(uint64_t);

}  // namespace

Responder::Outcome Responder::execute(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  // The specification lets a later request overtake a read, but few NICs do.
  if (answer_count_ != 0 && packet.operation != Operation::kRead) [[unlikely]] {
    respond();
    if (qp_.current() == IBV_QPS_ERR) return Outcome::kInvalid;
  }
  if (packet.operation == Operation::kSend) [[likely]]
    return execute_send(arrival);
  if (!packet.has(Packet::kImmediate)) ++qp_.fabric.passive_requests;
  if (packet.operation == Operation::kWrite) return execute_write(arrival);
  if (!make_room_for_answer()) {
    return because(Outcome::kInvalid, "too many reads and atomics are in flight");
  }
  if (packet.operation == Operation::kRead) return execute_read(packet);
  return packet.operation == Operation::kFlush ? execute_flush(packet) : execute_atomic(arrival);
}

// A UC message that broke off leaves its receive for the next one.
bool Responder::take_receive() {
  if (!has_receive_)
    has_receive_ = qp_.srq != nullptr ? qp_.srq->take(receive_) : own.take(receive_);
  return has_receive_;
}

Responder::Outcome Responder::fill(std::span<const std::byte> header, const Arrival& arrival) {
  const uint32_t length = arrival.packet.length;
  if (receive_.count > kMaxSge) [[unlikely]] {
    return because(Outcome::kBadReceive, "the receive WQE is malformed");
  }
  const Pd pd = receive_queue().pd;
  BufferList list;
  const Resolved resolved = resolve(qp_.fabric.keys, pd, IBV_ACCESS_LOCAL_WRITE,
                                    {receive_.segments.data(), receive_.count}, list.data());
  const uint64_t needed = uint64_t{received_} + header.size() + length;
  if (needed > resolved.length || needed > kMaxMessage) [[unlikely]] {
    if (resolved.refused == nullptr) return too_long(needed, resolved.length);
    return denied(access_of(*resolved.refused, pd, IBV_ACCESS_LOCAL_WRITE), Outcome::kBadReceive);
  }
  Buffers buffers(list.data());
  buffers.skip(received_ + arrival.placed);
  if (!buffers.scatter(header.data(), static_cast<uint32_t>(header.size())) ||
      !buffers.scatter(arrival.payload, length - arrival.placed)) [[unlikely]] {
    return because(Outcome::kBadReceive, "the receive's buffer is no longer mapped for writing");
  }
  received_ = static_cast<uint32_t>(needed);
  return Outcome::kDone;
}

const ReceiveQueue& Responder::receive_queue() const {
  return qp_.srq != nullptr ? qp_.srq->queue : own;
}

void Responder::complete_receive(Completion completion) {
  completion.control |= urocedv_cqe_is_recv_bits(1) | urocedv_cqe_index_bits(receive_.tag);
  completion.queue = receive_queue().queue;
  has_receive_ = false;
  qp_.fabric.complete(qp_, *qp_.recv_cq, completion);
}

void Responder::complete_message(const Packet& packet, uint32_t opcode, uint32_t control,
                                 uint32_t source) {
  complete_receive({.control = control | urocedv_cqe_opcode_bits(opcode),
                    .byte_len = received_,
                    .immediate = opcode == UROCEDV_WQE_SEND ? 0 : packet.immediate,
                    .source = source,
                    .solicited = packet.has(Packet::kSolicited)});
}

void Responder::fail_receive(Status status) {
  complete_receive(
      {.control = urocedv_cqe_status_bits(status) | urocedv_cqe_opcode_bits(UROCEDV_WQE_SEND)});
}

Responder::Outcome Responder::execute_send(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  if (!take_receive()) [[unlikely]]
    return Outcome::kNoReceive;
  if (packet.has(Packet::kFirst)) received_ = 0;
  const Outcome outcome = fill({}, arrival);
  if (outcome != Outcome::kDone || !packet.has(Packet::kLast)) return outcome;
  uint32_t opcode = packet.has(Packet::kImmediate) ? UROCEDV_WQE_SEND_IMM : UROCEDV_WQE_SEND;
  if (packet.has(Packet::kInvalidate)) [[unlikely]] {
    const char* fault = qp_.fabric.keys.invalidate(Key{packet.immediate}, qp_.pd, qp_.number);
    if (fault != nullptr) return because(Outcome::kAccessError, fault);
    opcode = UROCEDV_WQE_SEND_INV;
  }
  complete_message(packet, opcode);
  return Outcome::kDone;
}

bool Responder::has_qp_right(uint32_t right) {
  if ((qp_.attr.qp_access_flags & right) != 0) [[likely]]
    return true;
  because(Outcome::kInvalid,
          right == IBV_ACCESS_REMOTE_WRITE  ? "qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE"
          : right == IBV_ACCESS_REMOTE_READ ? "qp_access_flags lacks IBV_ACCESS_REMOTE_READ"
                                            : "qp_access_flags lacks IBV_ACCESS_REMOTE_ATOMIC");
  return false;
}

Responder::Outcome Responder::execute_write(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  if (packet.has(Packet::kFirst)) {
    if (!has_qp_right(IBV_ACCESS_REMOTE_WRITE)) return Outcome::kInvalid;
    write_ = remote_access(packet, packet.dma_length, IBV_ACCESS_REMOTE_WRITE);
    received_ = 0;
  }
  const uint64_t total = uint64_t{received_} + packet.length;
  if (packet.has(Packet::kLast) ? total != write_.length : total >= write_.length) [[unlikely]] {
    return because(Outcome::kInvalid, "a write's packets do not add up to its length");
  }
  // An empty write names no memory, so its key is not looked at.
  std::byte* memory = write_.length != 0 ? qp_.fabric.keys.find_remote(write_) : nullptr;
  if (write_.length != 0 && memory == nullptr) [[unlikely]]
    return denied(write_);
  const bool notifies = packet.has(Packet::kLast) && packet.has(Packet::kImmediate);
  if (notifies && !take_receive()) return Outcome::kNoReceive;
  if (packet.length != 0 && !guarded_copy(memory + received_ + arrival.placed, arrival.payload,
                                          packet.length - arrival.placed)) {
    return denied(write_);
  }
  received_ += packet.length;
  if (notifies) complete_message(packet, UROCEDV_WQE_WRITE_IMM);
  return Outcome::kDone;
}

Responder::Outcome Responder::execute_read(const Packet& packet) {
  if (!has_qp_right(IBV_ACCESS_REMOTE_READ)) return Outcome::kInvalid;
  if (packet.dma_length > kMaxMessage) return because(Outcome::kInvalid, "a read is over 2 GiB");
  const Access access = remote_access(packet, packet.dma_length, IBV_ACCESS_REMOTE_READ);
  if (access.length != 0 && qp_.fabric.keys.find_remote(access) == nullptr) return denied(access);
  queue_answer(read_answer(packet));
  return Outcome::kDone;
}

Responder::Outcome Responder::execute_atomic(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  const bool is_write = packet.operation == Operation::kAtomicWrite;
  const uint32_t right = is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  if (!has_qp_right(right)) return Outcome::kInvalid;
  if (packet.address % kWord != 0 || packet.length != (is_write ? kWord : 0)) {
    return because(Outcome::kInvalid, "an atomic must be 8 bytes, at a multiple of 8");
  }
  const Access access = remote_access(packet, kWord, right);
  std::byte* word = qp_.fabric.keys.find_remote(access);
  if (word == nullptr) return denied(access);
  if (reinterpret_cast<uintptr_t>(word) % kWord != 0) {
    return because(Outcome::kInvalid, "the MR's iova puts an atomic at a misaligned address");
  }
  uint64_t value = 0;
  if (is_write) {
    std::memcpy(&value, arrival.payload, kWord);
    if (!guarded_store(word, value)) return denied(access);
    queue_answer({.operation = Operation::kReadResponse, .psn = packet.psn});
    return Outcome::kDone;
  }
  const bool done = packet.operation == Operation::kFetchAdd
                        ? guarded_fetch_add(word, packet.swap_add, value)
                        : guarded_compare_swap(word, packet.compare, packet.swap_add, value);
  if (!done) return denied(access);
  saved_[atomics_saved_++ % saved_.size()] = {packet.psn, true, value};
  queue_answer({.operation = Operation::kAtomicAcknowledge, .psn = packet.psn, .value = value});
  return Outcome::kDone;
}

Responder::Outcome Responder::execute_flush(const Packet& packet) {
  const uint32_t placement = urocedv_send_wqe_flush_placement_of(packet.immediate);
  const uint32_t selectivity = urocedv_send_wqe_flush_selectivity_of(packet.immediate);
  if (placement == 0 || selectivity > kFlushWholeRegion || packet.length != 0) {
    return because(Outcome::kInvalid, "a flush has no placement type, or an unknown level");
  }
  KeyTable& keys = qp_.fabric.keys;
  Access access = remote_access(packet, packet.dma_length, placement << kFlushAccessShift);
  if (selectivity == kFlushWholeRegion) access = keys.whole(access);
  if (keys.find_remote(access) == nullptr) return denied(access);
  // Earlier writes are stores by a CPU, and the link publishes the answer with release order.
  queue_answer({.operation = Operation::kReadResponse, .psn = packet.psn});
  return Outcome::kDone;
}

}  // namespace uroce::device
