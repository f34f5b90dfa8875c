// Creating and destroying QPs.
#include <algorithm>

#include "providers/uroce/driver.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

constexpr uint32_t bit(urocedv_wqe_opcode opcode) { return 1U << opcode; }

uint32_t opcodes_of(ibv_qp_type type) {
  constexpr uint32_t kDatagram = bit(UROCEDV_WQE_SEND) | bit(UROCEDV_WQE_SEND_IMM);
  constexpr uint32_t kUnreliable = kDatagram | bit(UROCEDV_WQE_WRITE) | bit(UROCEDV_WQE_WRITE_IMM) |
                                   bit(UROCEDV_WQE_LOCAL_INV) | bit(UROCEDV_WQE_BIND_MW);
  constexpr uint32_t kReliable = kUnreliable | bit(UROCEDV_WQE_READ) | bit(UROCEDV_WQE_CMP_SWAP) |
                                 bit(UROCEDV_WQE_FETCH_ADD) | bit(UROCEDV_WQE_SEND_INV) |
                                 bit(UROCEDV_WQE_FLUSH) | bit(UROCEDV_WQE_ATOMIC_WRITE);
  switch (type) {
    case IBV_QPT_UD: return kDatagram;
    case IBV_QPT_UC: return kUnreliable;
    case IBV_QPT_RC:
    case IBV_QPT_XRC_SEND: return kReliable;
    case IBV_QPT_XRC_RECV: return 0;
    case IBV_QPT_RAW_PACKET:
    case IBV_QPT_DRIVER: fail(EOPNOTSUPP, "there are no raw packet or driver QPs");
  }
  fail(EINVAL, "{} is not a QP type", static_cast<int>(type));
}

// Up to send-with-invalidate, each IBV_QP_EX_WITH_ flag is its opcode's bit.
uint64_t send_ops_of(uint32_t opcodes) {
  uint64_t flags = opcodes & (2 * IBV_QP_EX_WITH_SEND_WITH_INV - 1);
  if ((opcodes & bit(UROCEDV_WQE_ATOMIC_WRITE)) != 0) flags |= IBV_QP_EX_WITH_ATOMIC_WRITE;
  if ((opcodes & bit(UROCEDV_WQE_FLUSH)) != 0 && abi::has_wr_flush()) flags |= abi::kQpExWithFlush;
  return flags;
}

void check_options(const ibv_qp_init_attr_ex& attr) {
  check_flags("comp_mask", attr.comp_mask,
              IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                  IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
              EOPNOTSUPP);
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0) {
    check_flags("create_flags", attr.create_flags, 0, EOPNOTSUPP);
  }
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    check_flags("send_ops_flags", attr.send_ops_flags, send_ops_of(opcodes_of(attr.qp_type)),
                EOPNOTSUPP);
  }
}

// A WQE fills whole cache lines, and the QP is given all that they hold.
void make_send_queue(Context& context, Qp& qp, const ibv_qp_init_attr_ex& attr) {
  constexpr uint32_t kHeader = sizeof(urocedv_send_wqe);
  constexpr uint32_t kSegment = sizeof(urocedv_data_seg);
  const ibv_qp_cap& cap = attr.cap;
  check_range("max_send_wr", cap.max_send_wr, 0, device::kMaxQpWr);
  check_range("max_send_sge", cap.max_send_sge, 0, device::kMaxSge);
  check_range("max_inline_data", cap.max_inline_data, 0, device::kMaxInline);
  qp.send_cq = qp.sends_to.reset(&context.get<Cq>(attr.send_cq));
  const uint32_t payload = std::max(cap.max_send_sge * kSegment, cap.max_inline_data);
  const uint32_t stride = (kHeader + payload + kLine - 1) / kLine * kLine;
  qp.send.allocate(cap.max_send_wr, stride, qp.domain.get(), UROCEDV_RESOURCE_SEND_QUEUE);
  qp.send.max_sge = std::min((stride - kHeader) / kSegment, device::kMaxSge);
  qp.max_inline = std::min(stride - kHeader, device::kMaxInline);
  qp.forced_flags = attr.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0;
}

void make_receive_queue(Context& context, Qp& qp, const ibv_qp_init_attr_ex& attr) {
  qp.recv_cq = qp.receives_to.reset(&context.get<Cq>(attr.recv_cq));
  if (attr.srq != nullptr) {
    qp.srq = qp.shared.reset(&context.get<Srq>(attr.srq));
    if (qp.shared->xrcd) fail(EINVAL, "an XRC SRQ is reached through its domain, not a QP");
    attach(*qp.shared.get(), *qp.receives_to.get());
    return;
  }
  check_range("max_recv_wr", attr.cap.max_recv_wr, 0, device::kMaxQpWr);
  check_range("max_recv_sge", attr.cap.max_recv_sge, 0, device::kMaxSge);
  qp.recv.max_sge = std::max(attr.cap.max_recv_sge, 1U);
  qp.recv.allocate(attr.cap.max_recv_wr, recv_stride(qp.recv.max_sge), qp.domain.get(),
                   UROCEDV_RESOURCE_RECV_QUEUE);
}

// The state of a few hundred QPs stays in the cache by itself.
void join_forecast(Qp& qp) {
  constexpr uint32_t kManyUsers = 256;
  Cq& cq = *qp.sends_to.get();
  if (cq.users <= kManyUsers) return;
  if (!cq.forecast) cq.forecast = std::make_unique<Forecast>();
  qp.forecast_place = Forecast::kNew;
}

void make_queues(Context& context, Qp& qp, const ibv_qp_init_attr_ex& attr) {
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0) fail(EINVAL, "comp_mask does not name a PD");
  qp.pd = qp.domain.reset(&context.get<Pd>(attr.pd));
  make_send_queue(context, qp, attr);
  if (qp.qp_type != IBV_QPT_XRC_SEND) make_receive_queue(context, qp, attr);
  join_forecast(qp);
  if (qp.domain->td) {
    qp.send.lock.disable();
    qp.recv.lock.disable();
  }
  if (explaining()) qp.watch = std::make_unique<SendWatch>(qp);
}

Pool<Qp>::Draft begin(Context& context, ibv_qp_type type, void* qp_context) {
  auto qp = context.create<Qp>();
  qp->opcodes = opcodes_of(type);
  qp->qp_type = type;
  qp->qp_context = qp_context;
  qp->handle = context.index_of(*qp);
  qp->events.connect(static_cast<ibv_qp*>(qp.get()), {&qp->mutex, &qp->cond, &qp->events_completed},
                     context.async);
  return qp;
}

device::QpInit describe(const Context& context, Qp& qp) {
  return {.type = qp.qp_type,
          .port = context.port,
          .pd = qp.domain ? qp.domain->number : 0,
          .queue = qp.handle,
          .send_ring = qp.send.ring,
          .recv_ring = qp.recv.ring,
          .send_cq = qp.sends_to ? qp.sends_to->device : nullptr,
          .recv_cq = qp.receives_to ? qp.receives_to->device : nullptr,
          .srq = qp.shared ? qp.shared->device : nullptr,
          .xrcd = qp.xrcd ? qp.xrcd->device : nullptr,
          .observer = &qp.events};
}

Qp* finish(device::Nic& nic, Pool<Qp>::Draft qp, device::Qp* made) {
  qp->device = made;
  qp->live_state = &device::qp_state(*made);
  qp->state = qp->current_state();
  qp->qp_num = raw(nic.qp_number(*made));
  if (qp->sends_to) add_demand(*qp->sends_to.get(), qp->send.requested);
  if (qp->receives_to) add_demand(*qp->receives_to.get(), qp->recv.requested);
  return qp.release();
}

Qp* create(Context& context, ibv_qp_init_attr_ex& attr) {
  device::Nic& nic = context.nic();
  check_options(attr);
  auto qp = begin(context, attr.qp_type, attr.qp_context);
  if (attr.qp_type != IBV_QPT_XRC_RECV) {
    make_queues(context, *qp, attr);
    if ((attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) enable_extended_posting(*qp);
  } else if ((attr.comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0) {
    qp->xrcd.reset(&context.get<Xrcd>(attr.xrcd));
    // It has no use for one, but librdmacm takes its id's PD from here.
    if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) != 0) qp->pd = attr.pd;
  } else {
    fail(EINVAL, "an XRC_RECV QP needs an XRC domain");
  }
  device::Qp* made = nic.create_qp(describe(context, *qp));
  attr.cap = qp->capabilities();
  return finish(nic, std::move(qp), made);
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  return make_verb("ibv_create_qp", [&] {
    ibv_qp_init_attr_ex full{attr->qp_context, attr->send_cq,       attr->recv_cq,
                             attr->srq,        attr->cap,           attr->qp_type,
                             attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    Qp* qp = create(context_of(pd->context), full);
    attr->cap = full.cap;
    return qp;
  });
}

ibv_qp* create_qp_ex(ibv_context* handle, ibv_qp_init_attr_ex* attr) {
  return make_verb("ibv_create_qp_ex", [&] { return create(context_of(handle), *attr); });
}

ibv_qp* open_qp(ibv_context* handle, ibv_qp_open_attr* attr) {
  return make_verb("ibv_open_qp", [&] {
    constexpr uint32_t kNeeded =
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    check_flags("comp_mask", attr->comp_mask, kNeeded | IBV_QP_OPEN_ATTR_CONTEXT, EOPNOTSUPP);
    if ((attr->comp_mask & kNeeded) != kNeeded || attr->qp_type != IBV_QPT_XRC_RECV) {
      fail(EINVAL, "it needs a number, an XRC domain and the type IBV_QPT_XRC_RECV");
    }
    check_range("qp_num", attr->qp_num, 0, kMask24);
    Context& context = context_of(handle);
    device::Nic& nic = context.nic();
    auto qp = begin(context, attr->qp_type,
                    (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? attr->qp_context : nullptr);
    qp->xrcd.reset(&context.get<Xrcd>(attr->xrcd));
    device::Qp* opened = nic.open_qp(describe(context, *qp), Qpn{attr->qp_num});
    return finish(nic, std::move(qp), opened);
  });
}

}  // namespace

void purge_completions(Qp& qp) {
  if (qp.sends_to) purge(*qp.sends_to.get(), qp.handle);
  if (qp.receives_to && qp.recv_cq != qp.send_cq) purge(*qp.receives_to.get(), qp.handle);
}

void retire(Qp& qp) {
  while (!qp.groups.empty()) detach_group(qp, qp.groups.back());
  {
    // A thread that holds one of its events may still post to it.
    const std::lock_guard no_sends(qp.send.lock);
    const std::lock_guard no_receives(qp.recv.lock);
    context_of(qp.context).nic().destroy_qp(qp.device);
    qp.live_state = &Qp::kGone;
    qp.device = nullptr;
  }
  purge_completions(qp);
  if (qp.sends_to) qp.sends_to->demand -= qp.send.requested;
  if (qp.receives_to) qp.receives_to->demand -= qp.recv.requested;
  qp.events.purge();
}

void add_qp_ops(abi::Ops& ops) {
  ops.create_qp = create_qp;
  ops.create_qp_ex = create_qp_ex;
  ops.open_qp = open_qp;
  ops.destroy_qp = [](ibv_qp* qp) { return destroy<Qp>("ibv_destroy_qp", qp); };
}

}  // namespace uroce::provider
