// Where a payload will go, worked out before it is delivered so that a link can copy it there.
#include "device/transport/qp.h"

namespace uroce::device {
namespace {

// Null unless the range is within one buffer.
std::byte* contiguous(const BufferList& list, uint64_t room, uint32_t offset, uint32_t length) {
  if (uint64_t{offset} + length > room) return nullptr;
  Buffers buffers(list.data());
  buffers.skip(offset);
  const Buffer piece = buffers.take(length);
  return piece.length == length ? piece.data : nullptr;
}

}  // namespace

Foresight Qp::foresee(const Packet& packet, uint32_t ahead) {
  if (port_is_down || current() < IBV_QPS_RTR || current() > IBV_QPS_SQE ||
      service != Service::kRc || packet.source != peer || !link->is_local) {
    return {.is_out_of_turn = true};
  }
  if (packet.mtu != mtu) return {};
  return is_response(packet.operation) ? Foresight{requester.foresee(packet, ahead)}
                                       : responder.foresee(packet, ahead);
}

std::byte* Requester::foresee(const Packet& packet, uint32_t ahead) const {
  if (ahead >= begun_ - done_ || (ahead == 0 && packet.psn != Psn(acked_))) return nullptr;
  const Work work(ring_, done_ + ahead);
  const uint32_t offset = ahead == 0 ? std::min((acked_ - done_first_) * qp_.mtu, work.length) : 0;
  // Those behind it are found by counting WQEs, so a whole response must be a whole read.
  const bool lines_up = !packet.has(Packet::kOnly) || packet.length == work.length - offset;
  BufferList list;
  if (work.traits.operation != Operation::kRead || !lines_up ||
      gather_list(work, list) != UROCEDV_CQE_SUCCESS) {
    return nullptr;
  }
  return contiguous(list, work.length, offset, packet.length);
}

Foresight Responder::foresee(const Packet& packet, uint32_t ahead) {
  if (ahead == 0 && packet.psn != expected) return {.is_out_of_turn = true};
  const bool is_first = packet.has(Packet::kFirst);
  if (is_first == in_message_ || (in_message_ && packet.operation != operation_)) return {};
  if (answer_count_ != 0) respond();
  const uint32_t offset = is_first ? 0 : received_;
  KeyTable& keys = qp_.fabric.keys;
  if (packet.operation == Operation::kWrite) {
    const Access access =
        is_first ? remote_access(packet, packet.dma_length, IBV_ACCESS_REMOTE_WRITE) : write_;
    const bool fits = uint64_t{offset} + packet.length <= access.length &&
                      (qp_.attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) != 0;
    std::byte* memory = fits && qp_.current() != IBV_QPS_ERR ? keys.find_remote(access) : nullptr;
    return {memory != nullptr ? memory + offset : nullptr};
  }
  // Another QP may take an SRQ's next WQE, so there is no looking ahead in one.
  Receive later;
  const bool found = ahead == 0 ? take_receive() : qp_.srq == nullptr && own.peek(ahead - 1, later);
  const Receive& receive = ahead == 0 ? receive_ : later;
  if (!found || receive.count > kMaxSge) return {};
  BufferList list;
  const Resolved resolved = resolve(keys, receive_queue().pd, IBV_ACCESS_LOCAL_WRITE,
                                    {receive.segments.data(), receive.count}, list.data());
  return {contiguous(list, resolved.length, offset, packet.length)};
}

}  // namespace uroce::device
