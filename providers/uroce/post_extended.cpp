// The ibv_wr_* posting API. Its calls return nothing, so the first error is kept for
// ibv_wr_complete, and nothing of a batch that has one is posted.
#include "providers/uroce/wqe_writer.h"

namespace uroce::provider {
namespace {

constexpr const char* kName = "ibv_wr_complete";

Qp& qp_of(ibv_qp_ex* qp) { return *static_cast<Qp*>(&qp->qp_base); }

int check_address(const Qp& qp) {
  if (!qp.batch.needs_address) return 0;
  return refuse(
      kName, EINVAL,
      "a request on a UD QP needs ibv_wr_set_ud_addr, and one on an XRC QP ibv_wr_set_xrc_srqn");
}

// Starts a WQE, and has `fill` write the opcode's own fields. It returns 0 or an errno.
template <typename Fill>
[[gnu::always_inline]] inline void build(ibv_qp_ex* handle, urocedv_wqe_opcode opcode, Fill fill) {
  Qp& qp = qp_of(handle);
  int& error = qp.batch.error;
  WqeWriter writer(kName, qp, qp.batch.cursor);
  if (error == 0) error = check_address(qp);
  if (error == 0) error = writer.begin(opcode, handle->wr_flags, handle->wr_id);
  if (error == 0) error = fill(writer);
  const bool is_local = opcode == UROCEDV_WQE_BIND_MW || opcode == UROCEDV_WQE_LOCAL_INV;
  qp.batch.needs_address =
      !is_local && (qp.qp_type == IBV_QPT_UD || qp.qp_type == IBV_QPT_XRC_SEND);
}

// Adds to the WQE that was last started.
template <typename Fill>
[[gnu::always_inline]] inline void amend(ibv_qp_ex* handle, Fill fill) {
  Qp& qp = qp_of(handle);
  if (qp.batch.error != 0) [[unlikely]]
    return;
  WqeWriter writer(kName, qp, qp.batch.cursor);
  qp.batch.error = qp.batch.cursor.wqe != nullptr
                       ? fill(writer)
                       : writer.reject(EINVAL, "an ibv_wr_set_ call came before any request");
}

void send(ibv_qp_ex* qp) {
  build(qp, UROCEDV_WQE_SEND, [](WqeWriter&) { return 0; });
}

void send_imm(ibv_qp_ex* qp, __be32 imm_data) {
  build(qp, UROCEDV_WQE_SEND_IMM, [&](WqeWriter& writer) {
    writer.set_immediate(imm_data);
    return 0;
  });
}

template <urocedv_wqe_opcode kOpcode>
void invalidate(ibv_qp_ex* qp, uint32_t rkey) {
  build(qp, kOpcode, [&](WqeWriter& writer) {
    writer.set_invalidate(rkey);
    return 0;
  });
}

// Builds a request that names remote memory.
template <typename Fill>
[[gnu::always_inline]] inline void build_remote(ibv_qp_ex* qp, urocedv_wqe_opcode opcode,
                                                uint32_t rkey, uint64_t address, Fill fill) {
  build(qp, opcode, [&](WqeWriter& writer) {
    writer.set_remote(rkey, address);
    return fill(writer);
  });
}

template <urocedv_wqe_opcode kOpcode>
void rdma(ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
  build_remote(qp, kOpcode, rkey, address, [](WqeWriter&) { return 0; });
}

void write_imm(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 imm_data) {
  build_remote(qp, UROCEDV_WQE_WRITE_IMM, rkey, address, [&](WqeWriter& writer) {
    writer.set_immediate(imm_data);
    return 0;
  });
}

template <urocedv_wqe_opcode kOpcode>
void atomic(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap_add) {
  build_remote(qp, kOpcode, rkey, address, [&](WqeWriter& writer) {
    writer.set_operands(swap_add, compare);
    return 0;
  });
}

void fetch_add(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t addend) {
  atomic<UROCEDV_WQE_FETCH_ADD>(qp, rkey, address, 0, addend);
}

void atomic_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* value) {
  const ibv_data_buf bytes{const_cast<void*>(value), sizeof(uint64_t)};
  build_remote(qp, UROCEDV_WQE_ATOMIC_WRITE, rkey, address,
               [&](WqeWriter& writer) { return writer.set_inline(&bytes, 1); });
}

void flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t placement,
           uint8_t selectivity) {
  build_remote(qp, UROCEDV_WQE_FLUSH, rkey, address,
               [&](WqeWriter& writer) { return writer.set_flush(length, placement, selectivity); });
}

void bind_mw(ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
  build(qp, UROCEDV_WQE_BIND_MW,
        [&](WqeWriter& writer) { return writer.set_bind(mw, IBV_MW_TYPE_2, rkey, *info); });
}

void send_tso(ibv_qp_ex* qp, void*, uint16_t, uint16_t) {
  qp_of(qp).batch.error = refuse(kName, EOPNOTSUPP, "there is no TCP segmentation offload");
}

template <typename Fill>
void set_address(ibv_qp_ex* handle, ibv_qp_type type, Fill fill) {
  amend(handle, [&](WqeWriter& writer) {
    Qp& qp = qp_of(handle);
    if (qp.qp_type != type)
      return writer.reject(EINVAL, "only {} QPs take that address", type_name(type));
    qp.batch.needs_address = false;
    return fill(writer);
  });
}

void set_ud_addr(ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
  set_address(qp, IBV_QPT_UD,
              [&](WqeWriter& writer) { return writer.set_datagram(ah, qpn, qkey); });
}

void set_xrc_srqn(ibv_qp_ex* qp, uint32_t number) {
  set_address(qp, IBV_QPT_XRC_SEND, [&](WqeWriter& writer) {
    writer.set_srq_number(number);
    return 0;
  });
}

void set_sge_list(ibv_qp_ex* qp, size_t entries, const ibv_sge* list) {
  amend(qp, [&](WqeWriter& writer) { return writer.set_gather(list, entries); });
}

[[gnu::flatten]] void set_sge(ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
  const ibv_sge entry{address, length, lkey};
  set_sge_list(qp, 1, &entry);
}

void set_inline_list(ibv_qp_ex* qp, size_t entries, const ibv_data_buf* list) {
  amend(qp, [&](WqeWriter& writer) { return writer.set_inline(list, entries); });
}

[[gnu::flatten]] void set_inline(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf entry{address, length};
  set_inline_list(qp, 1, &entry);
}

void start(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  if (is_inherited(qp.context)) [[unlikely]] {
    qp.batch.error = refuse_inherited(kName);
    return;
  }
  qp.send.lock.lock();
  qp.batch.needs_address = false;
  qp.batch.error = WqeWriter(kName, qp, qp.batch.cursor).start();
}

void abort(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  if (!is_inherited(qp.context)) qp.send.lock.unlock();
}

template <bool kExplain>
int complete(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  const int error = qp.batch.error != 0 ? qp.batch.error : check_address(qp);
  if (error == 0) WqeWriter(kName, qp, qp.batch.cursor).post<kExplain>(qp.batch.cursor.next);
  abort(handle);
  return error;
}

}  // namespace

void enable_extended_posting(Qp& qp) {
  ibv_qp_ex& ex = *abi::extended(&qp);
  ex.wr_start = start;
  ex.wr_complete = explaining() ? complete<true> : complete<false>;
  ex.wr_abort = abort;
  ex.wr_send = send;
  ex.wr_send_imm = send_imm;
  ex.wr_send_inv = invalidate<UROCEDV_WQE_SEND_INV>;
  ex.wr_local_inv = invalidate<UROCEDV_WQE_LOCAL_INV>;
  ex.wr_rdma_read = rdma<UROCEDV_WQE_READ>;
  ex.wr_rdma_write = rdma<UROCEDV_WQE_WRITE>;
  ex.wr_rdma_write_imm = write_imm;
  ex.wr_atomic_cmp_swp = atomic<UROCEDV_WQE_CMP_SWAP>;
  ex.wr_atomic_fetch_add = fetch_add;
  ex.wr_atomic_write = atomic_write;
  ex.wr_bind_mw = bind_mw;
  ex.wr_send_tso = send_tso;
  ex.wr_set_ud_addr = set_ud_addr;
  ex.wr_set_xrc_srqn = set_xrc_srqn;
  ex.wr_set_sge = set_sge;
  ex.wr_set_sge_list = set_sge_list;
  ex.wr_set_inline_data = set_inline;
  ex.wr_set_inline_data_list = set_inline_list;
  abi::mark_extended(qp, flush);
}

}  // namespace uroce::provider
