// The CQE reader, which serves ibv_poll_cq and extended CQs alike.
#include <array>

#include "common/clock.h"
#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

constexpr bool same(enum urocedv_cqe_status ours, ibv_wc_status theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
#define SAME_STATUS(name) same(UROCEDV_CQE_##name, IBV_WC_##name)
static_assert(SAME_STATUS(SUCCESS) && SAME_STATUS(LOC_LEN_ERR) && SAME_STATUS(LOC_QP_OP_ERR) &&
              SAME_STATUS(LOC_PROT_ERR) && SAME_STATUS(WR_FLUSH_ERR) && SAME_STATUS(MW_BIND_ERR) &&
              SAME_STATUS(BAD_RESP_ERR) && SAME_STATUS(LOC_ACCESS_ERR) &&
              SAME_STATUS(REM_INV_REQ_ERR) && SAME_STATUS(REM_ACCESS_ERR) &&
              SAME_STATUS(REM_OP_ERR) && SAME_STATUS(RETRY_EXC_ERR) &&
              SAME_STATUS(RNR_RETRY_EXC_ERR));
#undef SAME_STATUS

constexpr size_t kOpcodes = 16;
constexpr auto kSendOpcodes = [] {
  std::array<uint8_t, kOpcodes> of{};
  of[UROCEDV_WQE_WRITE] = of[UROCEDV_WQE_WRITE_IMM] = IBV_WC_RDMA_WRITE;
  of[UROCEDV_WQE_SEND] = of[UROCEDV_WQE_SEND_IMM] = of[UROCEDV_WQE_SEND_INV] = IBV_WC_SEND;
  of[UROCEDV_WQE_READ] = IBV_WC_RDMA_READ;
  of[UROCEDV_WQE_CMP_SWAP] = IBV_WC_COMP_SWAP;
  of[UROCEDV_WQE_FETCH_ADD] = IBV_WC_FETCH_ADD;
  of[UROCEDV_WQE_LOCAL_INV] = IBV_WC_LOCAL_INV;
  of[UROCEDV_WQE_BIND_MW] = IBV_WC_BIND_MW;
  of[UROCEDV_WQE_FLUSH] = abi::kWcFlush;
  of[UROCEDV_WQE_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE;
  return of;
}();

// On RoCE, Mellanox reports a datagram's network type as its service level, and UCX relies on it.
enum : uint8_t { kSlIpv6 = 1, kSlIpv4 = 2 };

// Frees the slots up to and including the WQE that a CQE names, unsignalled ones among them.
uint32_t count_through(const WorkQueue& queue, uint32_t index) {
  const uint32_t completed = queue.completed.load(std::memory_order_relaxed);
  return completed + static_cast<uint16_t>(index - completed) + 1;
}

uint64_t complete(WorkQueue& queue, uint32_t index) {
  const uint64_t wr_id = queue.wr_ids[index & (queue.ring.count - 1)];
  queue.completed.store(count_through(queue, index), std::memory_order_release);
  return wr_id;
}

uint64_t complete(Srq& srq, uint32_t tag) {
  const std::lock_guard lock(srq.queue.lock);
  // A WQE that was posted by hand has a tag of the application's choosing.
  if (tag >= srq.queue.wr_ids.size() || srq.outstanding() == 0) [[unlikely]] {
    return tag;
  }
  srq.free_tags.push_back(static_cast<uint16_t>(tag));
  return srq.queue.wr_ids[tag];
}

[[gnu::always_inline]] inline void describe_receive(const urocedv_cqe& cqe, uint32_t control,
                                                    ibv_wc& wc) {
  wc.opcode = IBV_WC_RECV;
  wc.src_qp = urocedv_cqe_src_qp(&cqe);
  switch (urocedv_cqe_opcode_of(control)) {
    case UROCEDV_WQE_WRITE_IMM: wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM; [[fallthrough]];
    case UROCEDV_WQE_SEND_IMM:
      wc.wc_flags = IBV_WC_WITH_IMM;
      wc.imm_data = urocedv_imm_from_desc(cqe.immediate);
      break;
    case UROCEDV_WQE_SEND_INV:
      wc.wc_flags = IBV_WC_WITH_INV;
      wc.invalidated_rkey = urocedv_from_le32(cqe.immediate);
      break;
    default: break;
  }
  if (urocedv_cqe_has_grh_of(control) != 0) {
    wc.wc_flags |= IBV_WC_GRH;
    wc.sl = urocedv_cqe_is_ipv4(&cqe) != 0 ? kSlIpv4 : kSlIpv6;
  }
}

template <bool kExplain>
[[gnu::noinline]] void read_any_cqe(Driver& driver, const urocedv_cqe& cqe, ibv_wc& wc) {
  const uint32_t control = urocedv_from_le32(cqe.control);
  const uint32_t queue = urocedv_from_le32(cqe.queue);
  const uint32_t index = urocedv_cqe_index_of(control);
  wc = {.status = static_cast<ibv_wc_status>(urocedv_cqe_status_of(control)),
        .byte_len = urocedv_from_le32(cqe.byte_len),
        .qp_num = urocedv_from_le32(cqe.qpn)};
  if (urocedv_cqe_is_recv_of(control) != 0) {
    describe_receive(cqe, control, wc);
    wc.wr_id = (queue & kSharedQueue) != 0
                   ? complete(driver.pool<Srq>()[queue & ~kSharedQueue], index)
                   : complete(driver.pool<Qp>()[queue].recv, index);
    return;
  }
  Qp& qp = driver.pool<Qp>()[queue];
  if (kExplain && wc.status == IBV_WC_SUCCESS) qp.watch->completed(count_through(qp.send, index));
  wc.opcode = static_cast<ibv_wc_opcode>(kSendOpcodes[urocedv_cqe_opcode_of(control) % kOpcodes]);
  wc.wr_id = complete(qp.send, index);
}

// A request or a plain receive that succeeded needs few of those tests.
template <bool kExplain>
[[gnu::always_inline]] inline void read_cqe(Driver& driver, const urocedv_cqe& cqe, ibv_wc& wc) {
  const uint32_t control = urocedv_from_le32(cqe.control);
  const uint32_t queue = urocedv_from_le32(cqe.queue);
  const auto read_as = [&](WorkQueue& from, uint32_t opcode) {
    wc = {.wr_id = complete(from, urocedv_cqe_index_of(control)),
          .opcode = static_cast<ibv_wc_opcode>(opcode),
          .byte_len = urocedv_from_le32(cqe.byte_len),
          .qp_num = urocedv_from_le32(cqe.qpn)};
  };
  const uint32_t kind = control & ~(urocedv_cqe_owner_bits(1) | urocedv_cqe_index_bits(~0U));
  if (kind == (urocedv_cqe_is_recv_bits(1) | urocedv_cqe_opcode_bits(UROCEDV_WQE_SEND)) &&
      (queue & kSharedQueue) == 0) {
    Qp& qp = driver.pool<Qp>()[queue];
    read_as(qp.recv, IBV_WC_RECV);
    // The application is about to post another.
    fetch_line(&qp);
    fetch_line(&qp.device);
    fetch_line(&qp.recv.lock);
  } else if (!kExplain && (kind & ~urocedv_cqe_opcode_bits(kOpcodes - 1)) == 0) {
    read_as(driver.pool<Qp>()[queue].send, kSendOpcodes[urocedv_cqe_opcode_of(kind)]);
  } else {
    read_any_cqe<kExplain>(driver, cqe, wc);
  }
}

[[gnu::always_inline]] inline const urocedv_cqe* peek(const Ring& ring, uint32_t index) {
  const urocedv_ring known{ring.entries, nullptr, ring.count, sizeof(urocedv_cqe)};
  if (known.entries == nullptr) __builtin_unreachable();
  return urocedv_peek_cqe(&known, index);
}

// The caller holds the CQ's lock. The device runs only when the ring is empty, so a backlog of CQEs
// costs it nothing.
template <bool kExplain>
[[gnu::always_inline]] inline int read_locked(Cq& cq, int most, ibv_wc* wc, uint64_t* timestamp) {
  if (peek(cq.ring, cq.ring.index()) == nullptr) device::progress(*cq.device);
  const uint32_t first = cq.ring.index();
  uint32_t next = first;
  for (const urocedv_cqe* cqe; most > 0 && (cqe = peek(cq.ring, next)) != nullptr; --most) {
    read_cqe<kExplain>(context_of(cq.context).driver, *cqe, *wc++);
    if (timestamp != nullptr) *timestamp = urocedv_from_le64(cqe->timestamp);
    ++next;
  }
  cq.ring.publish(next);
  return static_cast<int>(next - first);
}

// Returns how many were read, or a negated errno.
template <bool kExplain>
[[gnu::noinline]] int read_cqes_slowly(const char* name, Cq& cq, int most, ibv_wc* wc,
                                       uint64_t* timestamp) {
  if (is_inherited(cq.context)) return -refuse_inherited(name);
  const std::lock_guard lock(cq.lock);
  if (cq.device == nullptr) return -refuse(name, EINVAL, "the CQ has been destroyed");
  return read_locked<kExplain>(cq, most, wc, timestamp);
}

template <bool kExplain>
[[gnu::always_inline]] inline int read_cqes(const char* name, Cq& cq, int most, ibv_wc* wc,
                                            uint64_t* timestamp) {
  int count = 0;
  const bool is_done = !is_inherited(cq.context) && cq.lock.try_with([&] {
    if (cq.device == nullptr) [[unlikely]]
      return false;
    count = read_locked<kExplain>(cq, most, wc, timestamp);
    return true;
  });
  return is_done ? count : read_cqes_slowly<kExplain>(name, cq, most, wc, timestamp);
}

template <bool kExplain>
[[gnu::flatten]] int poll_cq(ibv_cq* cq, int most, ibv_wc* wc) {
  return read_cqes<kExplain>("ibv_poll_cq", *static_cast<Cq*>(cq), most, wc, nullptr);
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  constexpr const char* kName = "ibv_req_notify_cq";
  if (is_inherited(handle->context)) return refuse_inherited(kName);
  Cq& cq = *static_cast<Cq*>(handle);
  const std::lock_guard lock(cq.lock);
  if (cq.device == nullptr) return refuse(kName, EINVAL, "the CQ has been destroyed");
  if (EventQueue* channel = cq.events.channel()) {
    channel->wait.arm(*cq.device, solicited_only != 0);
  } else {
    device::arm(*cq.device, solicited_only != 0, false);
  }
  return 0;
}

Cq& cq_of(ibv_cq_ex* cq) { return *static_cast<Cq*>(ibv_cq_ex_to_cq(cq)); }

// The ring's lock is held only for each step, so the application may call any verb between steps.
template <bool kExplain>
[[gnu::flatten]] int next_poll(ibv_cq_ex* handle) {
  Cq& cq = cq_of(handle);
  const int count = read_cqes<kExplain>("ibv_next_poll", cq, 1, &cq.current, &cq.timestamp);
  if (count <= 0) return count == 0 ? ENOENT : -count;
  handle->status = cq.current.status;
  handle->wr_id = cq.current.wr_id;
  return 0;
}

template <bool kExplain>
int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attr) {
  constexpr const char* kName = "ibv_start_poll";
  Cq& cq = cq_of(handle);
  if (is_inherited(cq.context)) [[unlikely]]
    return refuse_inherited(kName);
  if (attr != nullptr && attr->comp_mask != 0) [[unlikely]]
    return refuse(kName, EINVAL, "comp_mask is not 0");
  cq.session.lock();
  const int error = next_poll<kExplain>(handle);
  if (error != 0) cq.session.unlock();
  return error;
}

uint64_t read_wallclock(ibv_cq_ex* cq) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * kSecond + now.tv_nsec - monotonic_now() + cq_of(cq).timestamp;
}

}  // namespace

void enable_extended_polling(Cq& cq) {
  ibv_cq_ex& ex = *abi::extended(&cq);
  ex.start_poll = explaining() ? start_poll<true> : start_poll<false>;
  ex.next_poll = explaining() ? next_poll<true> : next_poll<false>;
  ex.end_poll = [](ibv_cq_ex* self) { cq_of(self).session.unlock(); };
  ex.read_opcode = [](ibv_cq_ex* self) { return cq_of(self).current.opcode; };
  ex.read_vendor_err = [](ibv_cq_ex* self) { return cq_of(self).current.vendor_err; };
  ex.read_byte_len = [](ibv_cq_ex* self) { return cq_of(self).current.byte_len; };
  ex.read_imm_data = [](ibv_cq_ex* self) { return cq_of(self).current.imm_data; };
  ex.read_qp_num = [](ibv_cq_ex* self) { return cq_of(self).current.qp_num; };
  ex.read_src_qp = [](ibv_cq_ex* self) { return cq_of(self).current.src_qp; };
  ex.read_wc_flags = [](ibv_cq_ex* self) { return cq_of(self).current.wc_flags; };
  ex.read_slid = [](ibv_cq_ex* self) -> uint32_t { return cq_of(self).current.slid; };
  ex.read_sl = [](ibv_cq_ex* self) { return cq_of(self).current.sl; };
  ex.read_dlid_path_bits = [](ibv_cq_ex* self) { return cq_of(self).current.dlid_path_bits; };
  ex.read_completion_ts = [](ibv_cq_ex* self) { return cq_of(self).timestamp; };
  ex.read_completion_wallclock_ns = read_wallclock;
}

// The device may be adding CQEs meanwhile, so older ones move up over those that go.
void purge(Cq& cq, uint32_t queue) {
  const std::lock_guard lock(cq.lock);
  const Ring& ring = cq.ring;
  const uint32_t first = ring.index();
  uint32_t end = first;
  while (urocedv_peek_cqe(&ring, end) != nullptr) ++end;
  uint32_t removed = 0;
  for (uint32_t index = end; index-- != first;) {
    urocedv_cqe cqe = ring.at<urocedv_cqe>(index);
    if (urocedv_from_le32(cqe.queue) == queue) {
      ++removed;
    } else if (removed > 0) {
      auto& place = ring.at<urocedv_cqe>(index + removed);
      const uint32_t fields = urocedv_from_le32(cqe.control) & ~urocedv_cqe_owner_bits(1);
      cqe.control = urocedv_to_le32(fields | urocedv_cqe_owner_bits(urocedv_cqe_owner(&place)));
      place = cqe;
    }
  }
  if (removed > 0) ring.publish(first + removed);
}

void add_poll_ops(abi::Ops& ops) {
  ops.poll_cq = explaining() ? poll_cq<true> : poll_cq<false>;
  ops.req_notify_cq = req_notify_cq;
}

}  // namespace uroce::provider
