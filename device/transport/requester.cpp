// The requester's sending half.
#include "device/transport/requester.h"

#include "device/transport/qp.h"

namespace uroce::device {
namespace {

// Reads are asked for in pieces. On a lossy link that is their only flow control; on any link it
// keeps what is in flight within half of the PSN space.
constexpr uint32_t kLossyReadChunk = 64 << 10;
constexpr uint32_t kReadChunk = 64 << 20;
constexpr uint32_t kMostInFlight = 1 << 22;  // packets
// An unreliable QP has no window, so this bounds the time that one call spends on it.
constexpr uint32_t kRunsInOneCall = 1024;

}  // namespace

bool Requester::run() {
  if (ring_.count == 0 || hold_ != Hold::kNo) [[unlikely]]
    return false;
  uint32_t end = posted();
  if (end - done_ > ring_.count || end - begun_ > ring_.count) [[unlikely]] {
    qp_.doom("the send doorbell record is outside its ring");
    return false;
  }
  if (qp_.current() != IBV_QPS_RTS) [[unlikely]] {
    if (qp_.current() == IBV_QPS_SQE) flush();
    if (qp_.current() != IBV_QPS_SQD) return false;
    end = begun_;
  }
  uint32_t runs = 0;
  while (next_ != end) {
    const Step result = runs < kRunsInOneCall ? step(end) : Step::kBlocked;
    if (result != Step::kMoved) [[unlikely]] {
      if (result == Step::kBlocked) qp_.fabric.queue_requester(qp_, runs == 0);
      break;
    }
    ++runs;
  }
  return runs != 0;
}

Requester::Step Requester::step(uint32_t end) {
  const Work work(ring_, next_);
  if (qp_.service >= Service::kUd && work.traits.kind != OpcodeTraits::kLocal &&
      work.suits(qp_.service) && !aim(work)) {
    return fail_in_order(UROCEDV_CQE_LOC_QP_OP_ERR,
                         "its address handle is destroyed, or is of another protection domain");
  }
  if (!work.suits(qp_.service)) [[unlikely]] {
    return fail_in_order(UROCEDV_CQE_LOC_QP_OP_ERR, "this type of QP lacks the opcode");
  }
  if (urocedv_send_wqe_fence_of(work.control) != 0 && unanswered_ != 0 && sent_ == next_first_) {
    return Step::kWait;
  }
  if (work.traits.kind == OpcodeTraits::kLocal) [[unlikely]]
    return run_local();
  if (work.traits.kind == OpcodeTraits::kAnswered && has_most_unanswered()) return Step::kWait;
  const bool is_plain = work.opcode() == UROCEDV_WQE_WRITE || work.opcode() == UROCEDV_WQE_READ;
  if (is_plain && is_alone(end) && try_shortcut()) return Step::kMoved;
  BufferList buffers;
  const Status status = gather_list(work, buffers);
  if (status != UROCEDV_CQE_SUCCESS) [[unlikely]]
    return fail_in_order(status, nullptr);
  return send(work, Buffers(buffers.data()));
}

// Waits for all earlier work, so that it runs once however often that is retried.
Requester::Step Requester::run_local() {
  const Work work(ring_, next_);
  if (next_ != done_) return Step::kWait;
  KeyTable& keys = qp_.fabric.keys;
  const char* fault =
      work.opcode() == UROCEDV_WQE_BIND_MW
          ? keys.bind(Key{urocedv_from_le32(work.wqe.key)}, *work.body<urocedv_bind_seg>(), qp_.pd,
                      qp_.number)
          : keys.invalidate(Key{urocedv_from_le32(work.wqe.immediate)}, qp_.pd, Qpn{});
  if (fault != nullptr) return fail_in_order(UROCEDV_CQE_MW_BIND_ERR, fault);
  retire(work);
  return Step::kMoved;
}

// False if the QP cannot go there, or not until its earlier work has completed.
bool Requester::aim(const Work& work) {
  const uint64_t wanted = aim_of(work, qp_.service);
  if (wanted == aimed_at_) return true;
  // An XRC target's SRQs may be in several processes, and order holds only within one.
  if (next_ != done_) return false;
  release_window();
  const Qpn target{urocedv_from_le32(work.wqe.target) & kMask24};
  if (!qp_.fabric.aim(qp_, static_cast<uint32_t>(wanted >> 32), target)) return false;
  qp_.review_short_path();
  aimed_at_ = wanted;
  return true;
}

Status Requester::gather_list(const Work& work, BufferList& buffers) const {
  const Operation operation = work.traits.operation;
  const uint32_t room = ring_.stride - sizeof work.wqe;
  if (operation > Operation::kRead) [[unlikely]] {
    if (operation == Operation::kFlush) return UROCEDV_CQE_SUCCESS;
    if (work.length != sizeof(uint64_t)) return UROCEDV_CQE_LOC_LEN_ERR;
  }
  if (work.length > kMinMtu && work.length > (qp_.service == Service::kUd ? qp_.mtu : kMaxMessage))
      [[unlikely]] {
    return UROCEDV_CQE_LOC_LEN_ERR;
  }
  if (urocedv_send_wqe_is_inline_of(work.control) != 0) {
    buffers[0] = {const_cast<std::byte*>(work.body<std::byte>()), work.length};
    return work.length <= room && !work.writes_memory() ? UROCEDV_CQE_SUCCESS
                                                        : UROCEDV_CQE_LOC_QP_OP_ERR;
  }
  const auto segments = work.segments();
  const size_t before = is_atomic(operation) ? sizeof(urocedv_atomic_seg) : 0;
  if (segments.size() > kMaxSge || before + segments.size_bytes() > room) [[unlikely]] {
    return UROCEDV_CQE_LOC_QP_OP_ERR;
  }
  const Resolved resolved =
      resolve(qp_.fabric.keys, qp_.pd, work.rights(), segments, buffers.data());
  if (resolved.refused != nullptr) [[unlikely]]
    return UROCEDV_CQE_LOC_PROT_ERR;
  return resolved.length == work.length ? UROCEDV_CQE_SUCCESS : UROCEDV_CQE_LOC_LEN_ERR;
}

bool Requester::gather_several(std::span<const urocedv_data_seg> segments, uint32_t length,
                               std::byte* to) const {
  if (segments.size() > kMaxSge || sizeof(urocedv_send_wqe) + segments.size_bytes() > ring_.stride)
    return false;
  const KeyTable& keys = qp_.fabric.keys;
  const Pd pd = qp_.pd;
  for (const urocedv_data_seg& segment : segments) {
    const Access access = access_of(segment, pd, 0);
    std::byte* from = nullptr;
    if (access.length - 1 >= length || !keys.find_local(access, from)) return false;
    if (from == nullptr) {
      std::memset(to, 0, access.length);
    } else if (!guarded_copy_unwatched(to, from, access.length)) {
      return false;
    }
    to += access.length;
    length -= static_cast<uint32_t>(access.length);
  }
  return length == 0;
}

bool Requester::try_shortcut() {
  const Work work(ring_, next_);
  // Only after a normal exchange is it known that both ends agree on PSNs.
  if (!heard_ || qp_.service != Service::kRc || qp_.port_is_down) return false;
  BufferList buffers;
  if (gather_list(work, buffers) != UROCEDV_CQE_SUCCESS ||
      !qp_.link->shortcut(header(work, Service::kRc), Buffers(buffers.data()),
                          work.is_signaled() && qp_.send_cq->is_empty())) {
    return false;
  }
  retire(work);
  return true;
}

// A power of two.
uint32_t Requester::read_chunk() const {
  return qp_.link->window != nullptr ? kLossyReadChunk : kReadChunk;
}

Requester::Step Requester::send(const Work& work, Buffers payload) {
  const uint32_t already = sent_ - next_first_;  // packets of this WQE
  const uint32_t mtu = qp_.mtu;
  const uint32_t offset = std::min(already * mtu, work.length);
  if (sent_ - acked_ >= kMostInFlight) [[unlikely]]
    return Step::kWait;
  uint32_t limit = kReadChunk;
  if (const Window* window = qp_.is_reliable() ? qp_.link->window : nullptr) {
    if (probing_ && sent_ != acked_) return Step::kWait;
    if (window->room() == 0) return Step::kBlocked;
    limit = probing_ ? mtu : std::max(mtu, window->stride() & -mtu);
  }

  Packet packet = header(work, qp_.service);
  const bool is_message = work.traits.kind == OpcodeTraits::kMessage;
  if (is_message) [[likely]] {
    packet.length = std::min(work.length - offset, limit);
    if (offset + packet.length != work.length) packet.flags &= ~Packet::kLast;
    if (packet.length > kMaxMtu && sent_ == high_ && qp_.service == Service::kRc) {
      packet.flags |= Packet::kLendable;
    }
    if (offset != 0) {
      packet.flags &= ~Packet::kFirst;
      payload.skip(offset);
    }
  } else if (packet.operation == Operation::kRead) {
    // A retry ends where the first try did, as the responder matches it against that.
    packet.address += offset;
    packet.dma_length =
        std::min(work.length - offset, read_chunk() - (offset & (read_chunk() - 1)));
  } else if (is_atomic(packet.operation)) {
    packet.swap_add = urocedv_from_le64(work.body<urocedv_atomic_seg>()->swap_add);
    packet.compare = urocedv_from_le64(work.body<urocedv_atomic_seg>()->compare);
  } else if (packet.operation == Operation::kAtomicWrite) {
    packet.length = sizeof(uint64_t);
  }

  const Sent sent = qp_.transmit(packet, payload);
  if (sent == Sent::kBlocked) [[unlikely]]
    return Step::kBlocked;
  if (sent == Sent::kFault) [[unlikely]]
    return fail_in_order(UROCEDV_CQE_LOC_PROT_ERR, nullptr);
  if (!is_message) ++unanswered_;
  // A link shortens a run only by whole packets.
  const uint32_t bytes = packet.span();
  const uint32_t packets = packet_count(bytes, mtu);
  sent_ += packets;
  if (next_ == begun_) ++begun_;
  if (already + packets >= work.packets(mtu)) {
    ++next_;
    next_first_ = sent_;
  }
  note_sent(bytes, packets);
  return Step::kMoved;
}

void Requester::note_sent(uint32_t bytes, uint32_t packets) {
  const bool is_new = sent_ - acked_ > high_ - acked_;
  if (is_new) high_ = sent_;
  if (!qp_.is_reliable()) {
    acknowledge(sent_);
    return;
  }
  if (!is_set()) [[unlikely]]
    watch();
  if (qp_.link->window != nullptr) charge_window(bytes, packets, is_new);
}

void Requester::start(Psn first) {
  acked_ = sent_ = high_ = done_first_ = next_first_ = accepted_ = first.value();
}

void Requester::stop() {
  cancel();
  qp_.requester_place.leave();
  // Even with nothing in flight: a response may have overtaken the link's report.
  if (qp_.link) qp_.link->recall(qp_.number);
  next_ = begun_ = done_;
  start(Psn(high_));
  release_window();
  unanswered_ = 0;
  hold_ = Hold::kNo;
  recovering_ = probing_ = false;
  probes_ = retries_ = rnr_retries_ = 0;
  timed_at_ = kNever;
}

void Requester::reset() {
  done_ = 0;
  stop();
  start(Psn());
  heard_ = false;
  stray_.reset();
  forget_aim();
  if (ring_.count != 0) urocedv_store_release(&ring_.doorbell->index, 0);
}

}  // namespace uroce::device
