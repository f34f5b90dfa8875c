// The send WQE writer, which serves ibv_post_send, ibv_bind_mw and ibv_wr_* alike.
// The caller holds the send queue's lock. Whatever can fail returns 0 or an errno.
#pragma once

#include <cstring>

#include "providers/uroce/driver.h"

namespace uroce::provider {

// The classic opcodes have the device's numbers.
static_assert(+IBV_WR_RDMA_WRITE == +UROCEDV_WQE_WRITE && +IBV_WR_SEND == +UROCEDV_WQE_SEND &&
              +IBV_WR_RDMA_WRITE_WITH_IMM == +UROCEDV_WQE_WRITE_IMM &&
              +IBV_WR_SEND_WITH_IMM == +UROCEDV_WQE_SEND_IMM &&
              +IBV_WR_RDMA_READ == +UROCEDV_WQE_READ &&
              +IBV_WR_ATOMIC_CMP_AND_SWP == +UROCEDV_WQE_CMP_SWAP &&
              +IBV_WR_ATOMIC_FETCH_AND_ADD == +UROCEDV_WQE_FETCH_ADD &&
              +IBV_WR_LOCAL_INV == +UROCEDV_WQE_LOCAL_INV &&
              +IBV_WR_BIND_MW == +UROCEDV_WQE_BIND_MW &&
              +IBV_WR_SEND_WITH_INV == +UROCEDV_WQE_SEND_INV &&
              +IBV_WR_ATOMIC_WRITE == +UROCEDV_WQE_ATOMIC_WRITE);

// The control word has these three flags in the same order.
static_assert(IBV_SEND_FENCE == 1 && IBV_SEND_SIGNALED == 2 && IBV_SEND_SOLICITED == 4);

struct Segments {
  uint32_t count = 0;
  uint64_t length = 0;
};

// Leaves out empty entries, whose keys nobody checks.
inline Segments write_segments(urocedv_data_seg* to, const ibv_sge* list, size_t entries) {
  Segments written;
  for (size_t i = 0; i < entries; ++i) {
    const ibv_sge entry = list[i];
    to[written.count] = {urocedv_to_le32(entry.length), urocedv_to_le32(entry.lkey),
                         urocedv_to_le64(entry.addr)};
    written.count += entry.length != 0 ? 1 : 0;
    written.length += entry.length;
  }
  return written;
}

class WqeWriter {
 public:
  // `name` is the verb's, for --explain. With none, errors are only returned, and cost no call.
  WqeWriter(const char* name, Qp& qp, SendCursor& cursor) : name_(name), qp_(qp), cursor_(cursor) {}

  // Starts a list of WQEs.
  int start() {
    const ibv_qp_state state = qp_.current_state();
    if (state < IBV_QPS_RTS || qp_.opcodes == 0) [[unlikely]]
      return name_ != nullptr ? refuse_state(name_, qp_, state) : EINVAL;
    cursor_ = {nullptr, qp_.send.ring.index()};
    return 0;
  }

  // Starts a WQE.
  int begin(uint32_t opcode, uint32_t flags, uint64_t wr_id) {
    WorkQueue& queue = qp_.send;
    if (opcode >= 32 || (qp_.opcodes >> opcode & 1) == 0) [[unlikely]] {
      return reject(EINVAL, "{} QPs have no opcode {}", type_name(qp_.qp_type), opcode);
    }
    const uint32_t index = cursor_.next;
    if (index - queue.completed.load(std::memory_order_acquire) >= queue.capacity) [[unlikely]] {
      return reject(
          ENOMEM,
          "the send queue of QP {:#x} is full, at {} requests; only a polled completion frees room",
          qp_.qp_num, queue.capacity);
    }
    constexpr uint32_t kFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
    cursor_ = {&queue.ring.at<urocedv_send_wqe>(index), index + 1, opcode,
               ((flags | qp_.forced_flags) & kFlags) * urocedv_send_wqe_fence_bits(1)};
    queue.wr_ids[index & (queue.ring.count - 1)] = wr_id;
    wqe() = {.control = control(0)};
    return 0;
  }

  void set_remote(uint32_t rkey, uint64_t address) {
    wqe().key = urocedv_to_le32(rkey);
    wqe().remote_addr = urocedv_to_le64(address);
  }
  void set_immediate(__be32 imm_data) { wqe().immediate = urocedv_imm_to_desc(imm_data); }
  void set_invalidate(uint32_t rkey) { wqe().immediate = urocedv_to_le32(rkey); }
  void set_srq_number(uint32_t number) { wqe().target = urocedv_to_le32(number & kMask24); }
  void set_operands(uint64_t swap_add, uint64_t compare) {
    *payload<urocedv_atomic_seg>() = {urocedv_to_le64(swap_add), urocedv_to_le64(compare)};
  }

  int set_datagram(const ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    if (!holds<Ah>(ah)) [[unlikely]]
      return reject(EINVAL, "the address handle is null, destroyed or another context's");
    wqe().key = urocedv_to_le32(qkey);
    wqe().target = urocedv_to_le32(qpn & kMask24);
    wqe().ah = urocedv_to_le32(static_cast<const Ah*>(ah)->number);
    return 0;
  }

  int set_gather(const ibv_sge* list, size_t entries) {
    if (entries > qp_.send.max_sge) [[unlikely]] {
      return reject(EINVAL, "num_sge is {}, but max_send_sge is {}", static_cast<ssize_t>(entries),
                    qp_.send.max_sge);
    }
    if (!is_among(kPlainData)) [[unlikely]]
      return set_atomic_result(list, entries);
    const Segments written = write_segments(payload<urocedv_data_seg>(), list, entries);
    return set_length(written.length, urocedv_send_wqe_segments_bits(written.count));
  }

  // `Buffer` is ibv_sge or ibv_data_buf.
  template <typename Buffer>
  int set_inline(const Buffer* list, size_t entries) {
    if (!is_among(kInlineData)) [[unlikely]]
      return reject(EINVAL, "only a send or a write can be inline");
    size_t length = 0;
    for (size_t i = 0; i < entries; ++i) {
      const size_t size = list[i].length;
      if (size > qp_.max_inline - length) [[unlikely]] {
        return reject(EINVAL, "the inline data exceeds max_inline_data, which is {}",
                      qp_.max_inline);
      }
      if (size > 0) std::memcpy(payload<std::byte>() + length, address_of(list[i]), size);
      length += size;
    }
    return set_length(length, urocedv_send_wqe_is_inline_bits(1));
  }

  int set_bind(const ibv_mw* mw, ibv_mw_type type, uint32_t new_rkey, const ibv_mw_bind_info& info);
  int set_flush(size_t length, uint32_t placement, uint32_t selectivity);

  // Hands the WQEs before `end` to the device.
  template <bool kExplain>
  void post(uint32_t end) {
    if (end != qp_.send.ring.index()) [[likely]]
      post_some<kExplain>(end);
  }
  template <bool kExplain>
  void post_some(uint32_t end) {
    if (kExplain) qp_.watch->posting(end);
    qp_.send.ring.publish(end);
    if (qp_.forecast_place != 0) [[unlikely]]
      note_post(qp_);
    device::ring(*qp_.device);
  }

  template <typename... Args>
  int reject(int code, fmt::format_string<Args...> cause, Args... args) const {
    return name_ != nullptr ? refuse<Args...>(name_, code, cause, args...) : code;
  }

 private:
  static constexpr uint32_t kMessages = 1U << UROCEDV_WQE_WRITE | 1U << UROCEDV_WQE_WRITE_IMM |
                                        1U << UROCEDV_WQE_SEND | 1U << UROCEDV_WQE_SEND_IMM |
                                        1U << UROCEDV_WQE_SEND_INV;
  static constexpr uint32_t kPlainData = kMessages | 1U << UROCEDV_WQE_READ;
  static constexpr uint32_t kInlineData = kMessages | 1U << UROCEDV_WQE_ATOMIC_WRITE;
  static constexpr uint32_t kAtomics = 1U << UROCEDV_WQE_CMP_SWAP | 1U << UROCEDV_WQE_FETCH_ADD;

  [[gnu::cold]] static int refuse_state(const char* name, const Qp& qp, ibv_qp_state state);
  static const void* address_of(const ibv_sge& entry) {
    return reinterpret_cast<const void*>(entry.addr);
  }
  static const void* address_of(const ibv_data_buf& entry) { return entry.addr; }

  urocedv_send_wqe& wqe() const { return *cursor_.wqe; }
  template <typename T>
  T* payload() const {
    return reinterpret_cast<T*>(cursor_.wqe + 1);
  }
  bool is_among(uint32_t opcodes) const { return (opcodes >> cursor_.opcode & 1) != 0; }
  // `form` holds the fields that say how the data is given.
  urocedv_le32 control(uint32_t form) const {
    return urocedv_to_le32(urocedv_send_wqe_opcode_bits(cursor_.opcode) | cursor_.flags | form);
  }
  template <typename T>
  bool holds(const typename T::Handle* handle) const {
    return context_of(qp_.context).driver.pool<T>().holds(qp_.context, handle);
  }

  int set_length(uint64_t length, uint32_t form) {
    if (length > device::kMaxMessage) [[unlikely]] {
      return reject(EINVAL, "the message has {} bytes, but the limit is {}", length,
                    device::kMaxMessage);
    }
    wqe().control = control(form);
    wqe().length = urocedv_to_le32(static_cast<uint32_t>(length));
    return 0;
  }

  int set_atomic_result(const ibv_sge* list, size_t entries) {
    if (!is_among(kAtomics)) return reject(EINVAL, "this opcode takes no gather list");
    if (entries != 1 || list->length != sizeof(uint64_t)) {
      return reject(EINVAL, "an atomic needs one buffer of 8 bytes for its result");
    }
    write_segments(payload<urocedv_data_seg>() + 1, list, 1);
    return set_length(sizeof(uint64_t), urocedv_send_wqe_segments_bits(1));
  }

  const char* name_;
  Qp& qp_;
  SendCursor& cursor_;
};

inline int WqeWriter::refuse_state(const char* name, const Qp& qp, ibv_qp_state state) {
  if (qp.device == nullptr) return refuse(name, EINVAL, "the QP has been destroyed");
  if (qp.opcodes == 0) return refuse(name, EINVAL, "an XRC_RECV QP has no send queue");
  return refuse(name, EINVAL, "QP {:#x} is in {}, and can send only from RTS on", qp.qp_num,
                state_name(state));
}

inline int WqeWriter::set_bind(const ibv_mw* mw, ibv_mw_type type, uint32_t new_rkey,
                               const ibv_mw_bind_info& info) {
  // The application owns a key's low byte, and the device the rest.
  constexpr uint32_t kVariant = 0xff;
  if (!holds<Mw>(mw)) return reject(EINVAL, "the window is null, destroyed or another context's");
  if (mw->type != type)
    return reject(EINVAL, "ibv_bind_mw binds type 1 windows, and a work request type 2");
  if (info.mr != nullptr ? !holds<Mr>(info.mr) : info.length != 0) {
    return reject(EINVAL, "the MR is null, destroyed or another context's");
  }
  const uint32_t index = raw(static_cast<const Mw*>(mw)->key) & ~kVariant;
  wqe().key = urocedv_to_le32(index | (mw->rkey & kVariant));
  *payload<urocedv_bind_seg>() = {
      .addr = urocedv_to_le64(info.addr),
      .length = urocedv_to_le64(info.length),
      .mr_lkey = urocedv_to_le32(info.mr != nullptr ? info.mr->lkey : 0),
      .new_rkey = urocedv_to_le32(index | (new_rkey & kVariant)),
      .access = urocedv_to_le32(info.mw_access_flags)};
  return 0;
}

inline int WqeWriter::set_flush(size_t length, uint32_t placement, uint32_t selectivity) {
  constexpr uint32_t kGlobalAndPersistent = 3;
  constexpr uint32_t kWholeMr = 1;
  if (placement == 0 || placement > kGlobalAndPersistent || selectivity > kWholeMr) {
    return reject(EINVAL, "the flush has an unknown placement type or selectivity level");
  }
  wqe().immediate = urocedv_to_le32(urocedv_send_wqe_flush_placement_bits(placement) |
                                    urocedv_send_wqe_flush_selectivity_bits(selectivity));
  return set_length(length, 0);
}

}  // namespace uroce::provider
