// The short way for the commonest request: an RC send or write of one packet, within a host.
//
// It is compiled into its caller together with the link, so that no Packet is ever stored. It
// reports nothing: whatever is unusual or wrong is left as it was found, for the full checks.
//
// The QP and its fabric come as arguments: loads that wait on each other are what limits it.
#pragma once

#include "device/transport/qp.h"

namespace uroce::device {

template <typename ShortLink>
bool Requester::send_short(Qp& qp, Fabric& fabric, ShortLink& link) {
  const uint32_t index = next_;
  if (index != begun_ || hold_ != Hold::kNo || index - done_ >= ring_.count) [[unlikely]]
    return false;
  const Work work(ring_, index);
  const uint32_t form =
      work.control & (urocedv_send_wqe_opcode_bits(~0U) | urocedv_send_wqe_fence_bits(1));
  if (form == UROCEDV_WQE_SEND) [[likely]]
    return send_short(work.as(UROCEDV_WQE_SEND), qp, fabric, link);
  if (form == UROCEDV_WQE_SEND_IMM)
    return send_short(work.as(UROCEDV_WQE_SEND_IMM), qp, fabric, link);
  if (form == UROCEDV_WQE_WRITE_IMM)
    return send_short(work.as(UROCEDV_WQE_WRITE_IMM), qp, fabric, link);
  if (form != UROCEDV_WQE_WRITE && form != UROCEDV_WQE_READ) return false;
  if (is_alone(posted()) && try_shortcut()) return true;
  return form == UROCEDV_WQE_WRITE && send_short(work.as(UROCEDV_WQE_WRITE), qp, fabric, link);
}

template <typename ShortLink>
bool Requester::send_short(const Work& work, Qp& qp, Fabric& fabric, ShortLink& link) {
  if (work.length - 1 >= qp.mtu) [[unlikely]]
    return false;
  std::byte* to = link.open_short(work.traits.operation, work.length);
  if (to == nullptr || !gather_short(work, qp.pd, fabric.keys, to)) [[unlikely]]
    return false;
  Packet packet = header(work, Service::kRc);
  packet.length = work.length;
  link.close_short(packet);
  high_ = next_first_ = ++sent_;
  begun_ = ++next_;
  if (!is_set()) [[unlikely]]
    watch();
  return true;
}

inline bool Requester::gather_short(const Work& work, Pd pd, const KeyTable& keys,
                                    std::byte* to) const {
  const uint32_t form =
      work.control & (urocedv_send_wqe_is_inline_bits(1) | urocedv_send_wqe_segments_bits(~0U));
  const std::byte* from = work.body<std::byte>();
  if (form == urocedv_send_wqe_segments_bits(1)) [[likely]] {
    const Access access = access_of(*work.body<urocedv_data_seg>(), pd, 0);
    if (access.length != work.length) return false;
    from = keys.find_region(access);
    if (from == nullptr) return false;
  } else if (form != urocedv_send_wqe_is_inline_bits(1) ||
             sizeof work.wqe + work.length > ring_.stride) {
    return gather(work.wqe, work.control, work.length, to);
  }
  return guarded_copy(to, from, work.length);
}

inline bool Responder::take_short(Qp& qp, Fabric& fabric, const Packet& packet,
                                  const std::byte* payload) {
  if (packet.source != short_source_ || packet.psn != expected ||
      (packet.flags & (Packet::kOnly | Packet::kInvalidate)) != Packet::kOnly ||
      (packet.length - 1 >= kMinMtu && packet.length - 1 >= std::min(qp.mtu, packet.mtu)))
      [[unlikely]] {
    return false;
  }
  const bool is_send = packet.operation == Operation::kSend;
  const bool has_immediate = packet.has(Packet::kImmediate);
  const urocedv_recv_wqe* wqe = nullptr;
  if (is_send || has_immediate) {
    wqe = short_queue_->peek_single();
    if (wqe == nullptr || (qp.srq != nullptr && !qp.srq->is_quiet()) ||
        !fabric.can_complete_quietly(*qp.recv_cq)) [[unlikely]] {
      return false;
    }
  }
  std::byte* memory =
      is_send ? place_of(*wqe, fabric.keys, packet.length) : place_of(packet, fabric.keys);
  if (memory == nullptr || !guarded_copy(memory, payload, packet.length)) [[unlikely]]
    return false;
  expected = expected + 1;
  ++msn;
  if (wqe == nullptr) {
    ++fabric.passive_requests;
    return true;
  }
  const uint32_t opcode = !is_send        ? UROCEDV_WQE_WRITE_IMM
                          : has_immediate ? UROCEDV_WQE_SEND_IMM
                                          : UROCEDV_WQE_SEND;
  short_queue_->drop();
  fabric.complete_quietly(
      qp, *qp.recv_cq,
      {.control = urocedv_cqe_is_recv_bits(1) | urocedv_cqe_opcode_bits(opcode) |
                  urocedv_cqe_index_bits(urocedv_recv_wqe_tag(wqe)),
       .queue = short_queue_->queue,
       .byte_len = packet.length,
       .immediate = has_immediate ? packet.immediate : 0});
  return true;
}

inline std::byte* Responder::place_of(const urocedv_recv_wqe& wqe, const KeyTable& keys,
                                      uint32_t length) const {
  const Access access = access_of(*reinterpret_cast<const urocedv_data_seg*>(&wqe + 1),
                                  short_queue_->pd, IBV_ACCESS_LOCAL_WRITE);
  return length <= access.length ? keys.find_region(access) : nullptr;
}

inline std::byte* Responder::place_of(const Packet& write, const KeyTable& keys) const {
  if ((qp_.attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0 || write.dma_length != write.length)
    return nullptr;
  return keys.find_remote(remote_access(write, write.length, IBV_ACCESS_REMOTE_WRITE));
}

}  // namespace uroce::device
