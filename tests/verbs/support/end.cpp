#include "tests/verbs/support/end.h"

#include <unistd.h>

namespace verbs_test {
namespace {

constexpr uint64_t kPatienceNs = 60'000'000'000;

uint64_t operations_of(ibv_qp_type type) {
  const uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  const uint64_t uc =
      ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW;
  if (type == IBV_QPT_UD) return ud;
  if (type == IBV_QPT_UC) return uc;
  return uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
         IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
         IBV_QP_EX_WITH_SEND_WITH_INV;
}

}  // namespace

End::End(const Settings& given) : settings(given) {
  context = open_context();
  pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
  ok(ibv_query_device(context, &limits));
  ok(ibv_query_gid(context, 1, settings.gid_index, &gid));
}

ibv_context* End::open_context() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  if (devices == nullptr || devices[0] == nullptr) give_up("no RDMA device");
  ibv_context* opened = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  return own(opened, ibv_close_device);
}

int End::destroy(const void* object) {
  for (auto at = owned_.end(); at != owned_.begin();) {
    if ((--at)->object != object) continue;
    const int error = at->destroy();
    if (error == 0) owned_.erase(at);
    return error;
  }
  give_up("not an object of this end");
}

void End::close() {
  for (; !owned_.empty(); owned_.pop_back()) {
    const int error = owned_.back().destroy();
    if (error != 0) give_up("cannot destroy this: " + std::to_string(error), owned_.back().where);
  }
}

Buffer& End::make_memory(size_t size) { return buffers_.emplace_back(size, settings.requester); }

ibv_mr* End::make_mr(void* memory, size_t size, unsigned access, Where where) {
  return own(ibv_reg_mr(pd, memory, size, access), ibv_dereg_mr, where);
}

Buffer& End::make_buffer(size_t size, unsigned access, Where where) {
  Buffer& buffer = make_memory(size);
  buffer.mr = make_mr(buffer.data, size, access, where);
  return buffer;
}

Cq End::make_cq(int size, ibv_comp_channel* channel, Where where) {
  if (!settings.extended) {
    return {this, own(ibv_create_cq(context, size, this, channel, 0), ibv_destroy_cq, where)};
  }
  ibv_cq_init_attr_ex attr{.cqe = static_cast<uint32_t>(size),
                           .cq_context = this,
                           .channel = channel,
                           .wc_flags = IBV_WC_STANDARD_FLAGS};
  ibv_cq_ex* cq = ibv_create_cq_ex(context, &attr);
  return {this, own(ibv_cq_ex_to_cq(cq), ibv_destroy_cq, where), cq};
}

ibv_srq* End::make_srq(uint32_t depth, uint32_t limit) {
  ibv_srq_init_attr init{.attr = {.max_wr = depth, .max_sge = 2, .srq_limit = limit}};
  return own(ibv_create_srq(pd, &init), ibv_destroy_srq);
}

Qp End::make_qp(QpSpec spec, Where where) {
  if (spec.send_cq.verbs == nullptr) spec.send_cq = make_cq(2 * static_cast<int>(spec.depth));
  if (spec.recv_cq.verbs == nullptr) spec.recv_cq = make_cq(2 * static_cast<int>(spec.depth));
  ibv_qp_init_attr_ex init{.send_cq = spec.send_cq.verbs,
                           .recv_cq = spec.recv_cq.verbs,
                           .srq = spec.srq,
                           .cap = {spec.depth, spec.depth, spec.sges, spec.sges, spec.inline_bytes},
                           .qp_type = spec.type,
                           .sq_sig_all = spec.signal_all ? 1 : 0,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = spec.pd != nullptr ? spec.pd : pd};
  const bool extended = settings.extended || spec.more_operations != 0;
  if (extended) {
    init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = operations_of(spec.type) | spec.more_operations;
  }
  ibv_qp* qp = own(ibv_create_qp_ex(context, &init), ibv_destroy_qp, where);
  return {qp, extended, spec.send_cq, spec.recv_cq, init.cap};
}

ibv_ah_attr End::route_to(const ibv_gid& to) const {
  const auto index = static_cast<uint8_t>(settings.gid_index);
  return {.grh = {.dgid = to, .sgid_index = index, .hop_limit = 64}, .is_global = 1, .port_num = 1};
}

ibv_ah* End::make_ah(const ibv_gid& to) {
  ibv_ah_attr route = route_to(to);
  return own(ibv_create_ah(pd, &route), ibv_destroy_ah);
}

void End::bring_up(const Qp& qp, const Path& path, Where where) const {
  ibv_qp_attr attr{.path_mtu = path.mtu,
                   .qkey = kQkey,
                   .rq_psn = path.psn,
                   .sq_psn = path.psn,
                   .dest_qp_num = qp.other_qpn,
                   .qp_access_flags = path.access,
                   .ah_attr = route_to(other_gid),
                   .max_rd_atomic = path.rd_atomic,
                   .max_dest_rd_atomic = path.rd_atomic,
                   .min_rnr_timer = path.rnr_timer,
                   .port_num = 1,
                   .timeout = path.timeout,
                   .retry_cnt = path.retries,
                   .rnr_retry = path.rnr_retries};
  const ibv_qp_type type = qp.verbs->qp_type;
  int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  int rtr = IBV_QP_STATE;
  int rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
  init |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  if (type != IBV_QPT_UD) rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {
    rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    rts |= IBV_QP_TIMEOUT;
  }
  if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND) {
    rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  for (const auto& [state, mask] :
       {std::pair(IBV_QPS_INIT, init), {IBV_QPS_RTR, rtr}, {IBV_QPS_RTS, rts}}) {
    attr.qp_state = state;
    if (state > qp.verbs->state && state <= path.state) ok(qp.try_modify(attr, mask), where);
  }
}

void End::await(const std::function<bool()>& condition, Where where) {
  constexpr uint64_t kSpinNs = 200'000;
  const uint64_t start = now_ns();
  while (!condition()) {
    const uint64_t waited = now_ns() - start;
    if (waited < kSpinNs) continue;
    if (is_abandoned()) give_up("the other end has failed", where);
    if (waited > kPatienceNs) give_up("timed out", where);
    usleep(is_rxe() ? 1000 : 50);
  }
}

bool End::has_event() const { return is_readable(context->async_fd); }

void End::expect_event(ibv_event_type type, const void* object, Where where) {
  await([&] { return has_event(); }, where);
  ibv_async_event event{};
  ok(ibv_get_async_event(context, &event), where);
  ibv_ack_async_event(&event);
  if (event.event_type != type) give_up(ibv_event_type_str(event.event_type), where);
  if (event.element.qp != object) give_up("the event names another object", where);
}

}  // namespace verbs_test
