// The short way for the commonest request: a send, write or read of one packet, within a host.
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
  if (qp.service != Service::kRc) [[unlikely]]
    return send_short_but_rc(qp, fabric, link);
  return send_short_on<Service::kRc>(qp, fabric, link);
}

template <typename ShortLink>
bool Requester::send_short_but_rc(Qp& qp, Fabric& fabric, ShortLink& link) {
  return qp.service == Service::kUd   ? send_short_on<Service::kUd>(qp, fabric, link)
         : qp.service == Service::kUc ? send_short_on<Service::kUc>(qp, fabric, link)
                                      : send_short_on<Service::kXrc>(qp, fabric, link);
}

template <Service kService, typename ShortLink>
bool Requester::send_short_on(Qp& qp, Fabric& fabric, ShortLink& link) {
  const uint32_t index = next_;
  if (index != begun_ || hold_ != Hold::kNo || index - done_ >= ring_.count) [[unlikely]]
    return false;
  const Work work(ring_, index);
  const uint32_t form =
      work.control & (urocedv_send_wqe_opcode_bits(~0U) | urocedv_send_wqe_fence_bits(1));
  if ((kService >= Service::kUd && aim_of(work, kService) != aimed_at_) ||
      (kService == Service::kUd && !link.has_route(qp.route))) {
    return false;
  }
  const auto send_as = [&](uint32_t opcode) {
    return send_short<kService>(work.as(opcode), qp, fabric, link);
  };
  if (form == UROCEDV_WQE_SEND) [[likely]]
    return send_as(UROCEDV_WQE_SEND);
  if (form == UROCEDV_WQE_SEND_IMM) return send_as(UROCEDV_WQE_SEND_IMM);
  if (form == UROCEDV_WQE_WRITE_IMM) return send_as(UROCEDV_WQE_WRITE_IMM);
  if (form != UROCEDV_WQE_WRITE && form != UROCEDV_WQE_READ) return false;
  if (kService == Service::kRc && is_alone(posted()) && copy_short(form, qp, fabric, link))
    return true;
  return form == UROCEDV_WQE_WRITE ? send_as(UROCEDV_WQE_WRITE) : send_as(UROCEDV_WQE_READ);
}

// Does a lone read or write, of any length, in the peer's memory.
template <typename ShortLink>
bool Requester::copy_short(uint32_t opcode, Qp& qp, Fabric& fabric, ShortLink& link) {
  const Work work = Work(ring_, next_).as(opcode);
  const Packet request = header(work, Service::kRc);
  if (!link.maps(request)) return !link.is_polled() && try_shortcut();
  std::byte* local = heard_ ? find_single(work, qp.pd, fabric.keys) : nullptr;
  if (local == nullptr || !link.copy_mapped(request, local)) return false;
  retire(work);
  return true;
}

template <Service kService, typename ShortLink>
bool Requester::send_short(const Work& work, Qp& qp, Fabric& fabric, ShortLink& link) {
  if (!work.suits(kService) || work.length - 1 >= qp.mtu) [[unlikely]]
    return false;
  const bool is_read = work.traits.operation == Operation::kRead;
  const uint32_t length = is_read ? 0 : work.length;
  std::byte* to = link.reserve(work.traits.operation, length);
  if (to == nullptr ||
      (is_read ? has_most_unanswered() || find_single(work, qp.pd, fabric.keys) == nullptr
               : !gather_short(work, qp.pd, fabric.keys, to))) [[unlikely]]
    return false;
  Packet packet = header(work, kService);
  packet.length = length;
  link.publish_short(packet);
  if (is_read) ++unanswered_;
  high_ = next_first_ = ++sent_;
  begun_ = ++next_;
  if (!is_reliable(kService)) {
    retire_short(1);
  } else if (!is_set()) [[unlikely]] {
    watch();
  }
  return true;
}

// Null unless the WQE has one segment, of a region that allows the request.
inline std::byte* Requester::find_single(const Work& work, Pd pd, const KeyTable& keys) {
  const uint32_t form =
      work.control & (urocedv_send_wqe_is_inline_bits(1) | urocedv_send_wqe_segments_bits(~0U));
  if (form != urocedv_send_wqe_segments_bits(1)) [[unlikely]]
    return nullptr;
  const Access access = access_of(*work.body<urocedv_data_seg>(), pd, work.rights());
  return access.length == work.length ? keys.find_region(access) : nullptr;
}

inline bool Requester::gather_short(const Work& work, Pd pd, const KeyTable& keys,
                                    std::byte* to) const {
  const std::byte* from = find_single(work, pd, keys);
  if (from == nullptr) [[unlikely]] {
    if (urocedv_send_wqe_is_inline_of(work.control) == 0)
      return gather_several(work.segments(), work.length, to);
    if (sizeof work.wqe + work.length > ring_.stride) return false;
    from = work.body<std::byte>();
  }
  return guarded_copy_unwatched(to, from, work.length);
}

inline bool Responder::take_short(Qp& qp, Fabric& fabric, const Packet& packet,
                                  const std::byte* payload) {
  if (packet.source != short_source_ || packet.service != qp.service || packet.psn != expected ||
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
