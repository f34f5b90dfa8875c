#include "tests/verbs/support/work.h"

#include <cstring>

#include "tests/verbs/support/check.h"

namespace verbs_test {
namespace {

bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

ibv_send_wr classic_request(ibv_qp_type type, const Work& work) {
  ibv_send_wr wr{.wr_id = work.id,
                 .sg_list = const_cast<ibv_sge*>(work.local.data()),
                 .num_sge = static_cast<int>(work.local.size()),
                 .opcode = work.opcode,
                 .send_flags = work.flags};
  wr.imm_data = work.imm;
  if (work.opcode == IBV_WR_SEND_WITH_INV || work.opcode == IBV_WR_LOCAL_INV)
    wr.invalidate_rkey = work.key;
  if (type == IBV_QPT_UD) {
    wr.wr.ud = {work.ah, work.target, work.qkey};
  } else if (is_atomic(work.opcode)) {
    wr.wr.atomic = {work.remote.addr, work.compare_add, work.swap, work.remote.rkey};
  } else {
    wr.wr.rdma = {work.remote.addr, work.remote.rkey};
  }
  if (type == IBV_QPT_XRC_SEND) wr.qp_type.xrc.remote_srqn = work.target;
  if (work.opcode == IBV_WR_BIND_MW) wr.bind_mw = {work.window, work.key, work.bind};
  return wr;
}

void build_flush(ibv_qp_ex* qp, const Work& work) {
  void (*flush)(ibv_qp_ex*, uint32_t, uint64_t, size_t, uint8_t placement, uint8_t level) = nullptr;
  const size_t slot = offsetof(ibv_qp_ex, wr_atomic_write) + sizeof flush;
  std::memcpy(&flush, reinterpret_cast<const char*>(qp) + slot, sizeof flush);
  flush(qp, work.remote.rkey, work.remote.addr, work.flush_length, /*global*/ 1, /*range*/ 0);
}

// Returns whether the operation takes data.
bool build_operation(ibv_qp_ex* qp, const Work& work) {
  const auto [addr, rkey] = work.remote;
  switch (work.opcode) {
    case IBV_WR_SEND: ibv_wr_send(qp); return true;
    case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, work.imm); return true;
    case IBV_WR_SEND_WITH_INV: ibv_wr_send_inv(qp, work.key); return true;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, rkey, addr); return true;
    case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(qp, rkey, addr, work.imm); return true;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, rkey, addr); return true;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      ibv_wr_atomic_cmp_swp(qp, rkey, addr, work.compare_add, work.swap);
      return true;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      ibv_wr_atomic_fetch_add(qp, rkey, addr, work.compare_add);
      return true;
    case IBV_WR_ATOMIC_WRITE: ibv_wr_atomic_write(qp, rkey, addr, &work.swap); return false;
    case IBV_WR_LOCAL_INV: ibv_wr_local_inv(qp, work.key); return false;
    case IBV_WR_BIND_MW: ibv_wr_bind_mw(qp, work.window, work.key, &work.bind); return false;
    default:
      if (work.opcode != kWrFlush) give_up("no builder for this opcode");
      build_flush(qp, work);
      return false;
  }
}

void build_data(ibv_qp_ex* qp, const Work& work) {
  const std::vector<ibv_sge>& local = work.local;
  if ((work.flags & IBV_SEND_INLINE) == 0) {
    if (local.size() == 1) return ibv_wr_set_sge(qp, local[0].lkey, local[0].addr, local[0].length);
    return ibv_wr_set_sge_list(qp, local.size(), local.data());
  }
  std::vector<ibv_data_buf> parts;
  for (const ibv_sge& sge : local) parts.push_back({reinterpret_cast<void*>(sge.addr), sge.length});
  if (parts.size() == 1) return ibv_wr_set_inline_data(qp, parts[0].addr, parts[0].length);
  ibv_wr_set_inline_data_list(qp, parts.size(), parts.data());
}

}  // namespace

int post_classic(ibv_qp* qp, const std::vector<Work>& list, size_t* bad) {
  std::vector<ibv_send_wr> requests(list.size());
  for (size_t i = 0; i < list.size(); ++i) {
    requests[i] = classic_request(qp->qp_type, list[i]);
    if (i > 0) requests[i - 1].next = &requests[i];
  }
  ibv_send_wr* bad_wr = nullptr;
  const int error = ibv_post_send(qp, requests.data(), &bad_wr);
  if (error != 0 && bad_wr == nullptr) give_up("bad_wr is not set");
  if (error != 0 && bad != nullptr) *bad = bad_wr - requests.data();
  return error;
}

int post_extended(ibv_qp* qp, const std::vector<Work>& list) {
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(extended);
  for (const Work& work : list) {
    extended->wr_id = work.id;
    extended->wr_flags = work.flags;
    const bool takes_data = build_operation(extended, work);
    if (qp->qp_type == IBV_QPT_UD) ibv_wr_set_ud_addr(extended, work.ah, work.target, work.qkey);
    if (qp->qp_type == IBV_QPT_XRC_SEND) ibv_wr_set_xrc_srqn(extended, work.target);
    if (takes_data) build_data(extended, work);
  }
  return ibv_wr_complete(extended);
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    case IBV_WR_ATOMIC_WRITE: return IBV_WC_ATOMIC_WRITE;
    case IBV_WR_LOCAL_INV: return IBV_WC_LOCAL_INV;
    case IBV_WR_BIND_MW: return IBV_WC_BIND_MW;
    default: return opcode == kWrFlush ? kWcFlush : IBV_WC_SEND;
  }
}

}  // namespace verbs_test
