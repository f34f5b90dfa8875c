#include "tests/verbs/support/queues.h"

#include "tests/verbs/support/end.h"

namespace verbs_test {
namespace {

ibv_wc read_completion(ibv_cq_ex* cq) {
  ibv_wc wc{.wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq)};
  if (wc.status != IBV_WC_SUCCESS) return wc;
  wc.opcode = ibv_wc_read_opcode(cq);
  wc.byte_len = ibv_wc_read_byte_len(cq);
  wc.src_qp = ibv_wc_read_src_qp(cq);
  wc.wc_flags = ibv_wc_read_wc_flags(cq);
  wc.imm_data = ibv_wc_read_imm_data(cq);  // or the invalidated key, which shares its place
  return wc;
}

template <typename Queue>
int post_receive(int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**), Queue* queue, uint64_t id,
                 std::vector<ibv_sge> parts) {
  ibv_recv_wr wr{.wr_id = id, .sg_list = parts.data(), .num_sge = static_cast<int>(parts.size())};
  ibv_recv_wr* bad = nullptr;
  const int error = post(queue, &wr, &bad);
  if (error != 0 && bad != &wr) give_up("bad_wr is not set");
  return error;
}

std::string describe(uint64_t id, ibv_wc_status status) {
  return "request " + std::to_string(id) + " with " + ibv_wc_status_str(status);
}

}  // namespace

std::optional<ibv_wc> Cq::poll() const {
  ibv_wc wc{};
  if (extended == nullptr) {
    const int count = ibv_poll_cq(verbs, 1, &wc);
    if (count < 0) give_up("ibv_poll_cq failed");
    return count > 0 ? std::optional(wc) : std::nullopt;
  }
  ibv_poll_cq_attr attr{};
  const int error = ibv_start_poll(extended, &attr);
  if (error == ENOENT) return std::nullopt;
  ok(error);
  wc = read_completion(extended);
  ibv_end_poll(extended);
  return wc;
}

ibv_wc Cq::next(Where where) const {
  std::optional<ibv_wc> wc;
  end->await([&] { return (wc = poll()).has_value(); }, where);
  return *wc;
}

ibv_wc Cq::expect(uint64_t id, ibv_wc_status status, Where where) const {
  const ibv_wc wc = next(where);
  if (wc.wr_id != id || wc.status != status) {
    give_up("expected " + describe(id, status) + ", got " + describe(wc.wr_id, wc.status), where);
  }
  return wc;
}

int Qp::try_post(const std::vector<Work>& list, size_t* bad) const {
  return extended ? post_extended(verbs, list) : post_classic(verbs, list, bad);
}

ibv_wc Qp::run(const Work& work, ibv_wc_status status, Where where) const {
  post(work, where);
  const ibv_wc wc = send_cq.expect(work.id, status, where);
  if (wc.qp_num != verbs->qp_num) give_up("wrong qp_num", where);
  if (status == IBV_WC_SUCCESS && wc.opcode != completion_opcode(work.opcode)) {
    give_up("wrong opcode " + std::to_string(wc.opcode), where);
  }
  return wc;
}

int Qp::try_receive(uint64_t id, const std::vector<ibv_sge>& parts) const {
  if (verbs->srq != nullptr) return verbs_test::try_receive(verbs->srq, id, parts);
  return post_receive(ibv_post_recv, verbs, id, parts);
}

int try_receive(ibv_srq* srq, uint64_t id, const std::vector<ibv_sge>& parts) {
  return post_receive(ibv_post_srq_recv, srq, id, parts);
}

ibv_qp_attr Qp::query() const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  ok(ibv_query_qp(verbs, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_CAP, &init));
  return attr;
}

}  // namespace verbs_test
