// Shared receive queues, plain and XRC.
#include <algorithm>

#include "providers/uroce/driver.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

uint32_t queue_number(Srq& srq) { return kSharedQueue | srq.handle; }

// Tags are never taken away, since a receive that outlives a resize may hold any of them.
void grow_tags(Srq& srq, uint32_t count) {
  const auto known = static_cast<uint32_t>(srq.queue.wr_ids.size());
  if (count <= known) return;
  srq.free_tags.reserve(count);
  srq.queue.wr_ids.resize(count);
  for (uint32_t tag = count; tag-- > known;) srq.free_tags.push_back(static_cast<uint16_t>(tag));
}

Ring make_ring(Srq& srq, uint32_t depth) {
  check_range("max_wr", depth, 1, device::kMaxSrqWr);
  return {depth, recv_stride(srq.queue.max_sge), srq.queue.doorbell, srq.domain.get(),
          UROCEDV_RESOURCE_SRQ};
}

void join_xrc_domain(Context& context, Srq& srq, const ibv_srq_init_attr_ex& attr) {
  constexpr uint32_t kNeeded = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  if ((attr.comp_mask & kNeeded) != kNeeded) fail(EINVAL, "an XRC SRQ needs a domain and a CQ");
  srq.xrcd.reset(&context.get<Xrcd>(attr.xrcd));
  srq.xrc_cq.reset(&context.get<Cq>(attr.cq));
}

Srq* create(Context& context, ibv_srq_init_attr_ex& attr) {
  device::Nic& nic = context.nic();
  check_flags("comp_mask", attr.comp_mask, IBV_SRQ_INIT_ATTR_TM - 1, EOPNOTSUPP);
  const auto type = (attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 ? attr.srq_type : IBV_SRQT_BASIC;
  if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC) fail(EOPNOTSUPP, "there is no tag matching");
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0) fail(EINVAL, "comp_mask does not name a PD");
  check_range("max_sge", attr.attr.max_sge, 0, device::kMaxSge);

  auto srq = context.create<Srq>();
  srq->srq_context = attr.srq_context;
  srq->pd = srq->domain.reset(&context.get<Pd>(attr.pd));
  srq->handle = context.index_of(*srq);
  if (type == IBV_SRQT_XRC) join_xrc_domain(context, *srq, attr);
  WorkQueue& queue = srq->queue;
  queue.max_sge = std::max(attr.attr.max_sge, 1U);
  queue.ring = make_ring(*srq, attr.attr.max_wr);
  queue.capacity = queue.ring.count;
  queue.requested = attr.attr.max_wr;
  grow_tags(*srq, queue.capacity);
  if (srq->xrc_cq) attach(*srq, *srq->xrc_cq.get());

  srq->events.connect(static_cast<ibv_srq*>(srq.get()),
                      {&srq->mutex, &srq->cond, &srq->events_completed}, context.async);
  srq->device = nic.create_srq({.ring = queue.ring,
                                .pd = srq->domain->number,
                                .queue = queue_number(*srq),
                                .observer = &srq->events,
                                .port = context.port,
                                .xrcd = srq->xrcd ? srq->xrcd->device : nullptr,
                                .cq = srq->xrc_cq ? srq->xrc_cq->device : nullptr});
  attr.attr = {.max_wr = queue.capacity, .max_sge = queue.max_sge};
  return srq.release();
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  return make_verb("ibv_create_srq", [&] {
    ibv_srq_init_attr_ex full{.attr = attr->attr, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd};
    Srq* srq = create(context_of(pd->context), full);
    attr->attr = full.attr;
    return srq;
  });
}

ibv_srq* create_srq_ex(ibv_context* handle, ibv_srq_init_attr_ex* attr) {
  return make_verb("ibv_create_srq_ex", [&] { return create(context_of(handle), *attr); });
}

void resize(device::Nic& nic, Srq& srq, uint32_t depth) {
  Ring ring = make_ring(srq, depth);
  const std::lock_guard lock(srq.queue.lock);
  if (depth < srq.outstanding()) {
    fail(EINVAL, "max_wr is {}, but {} receives are outstanding", depth, srq.outstanding());
  }
  grow_tags(srq, ring.count);
  nic.resize_srq(*srq.device, ring);
  srq.queue.capacity = ring.count;
  srq.queue.ring = std::move(ring);
}

int modify_srq(ibv_srq* handle, ibv_srq_attr* attr, int mask) {
  return verb("ibv_modify_srq", [&] {
    device::Nic& nic = context_of(handle->context).nic();
    Srq& srq = live<Srq>(handle);
    check_flags("the mask", mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
    const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
    const bool arms = (mask & IBV_SRQ_LIMIT) != 0;
    check_range("srq_limit", arms ? attr->srq_limit : nic.srq_limit(*srq.device), 0,
                resizes ? attr->max_wr : srq.queue.capacity);
    if (resizes) {
      resize(nic, srq, attr->max_wr);
      attr->max_wr = srq.queue.capacity;
    }
    if (arms) nic.set_srq_limit(*srq.device, attr->srq_limit);
  });
}

int query_srq(ibv_srq* handle, ibv_srq_attr* attr) {
  return verb("ibv_query_srq", [&] {
    const Srq& srq = live<Srq>(handle);
    *attr = {.max_wr = srq.queue.capacity,
             .max_sge = srq.queue.max_sge,
             .srq_limit = context_of(srq.context).nic().srq_limit(*srq.device)};
  });
}

int get_srq_num(ibv_srq* handle, uint32_t* number) {
  return verb("ibv_get_srq_num", [&] {
    const Srq& srq = live<Srq>(handle);
    if (!srq.xrcd) fail(EOPNOTSUPP, "only an XRC SRQ has a number");
    *number = raw(context_of(srq.context).nic().srq_number(*srq.device));
  });
}

}  // namespace

void attach(Srq& srq, Cq& cq) {
  auto& known = cq.shared_queues;
  if (std::find(known.begin(), known.end(), queue_number(srq)) != known.end()) return;
  srq.completes_on.insert(&cq);
  known.push_back(queue_number(srq));
  add_demand(cq, srq.queue.requested);
}

void retire(Srq& srq) {
  {
    const std::lock_guard lock(srq.queue.lock);
    context_of(srq.context).nic().destroy_srq(srq.device);
    srq.device = nullptr;
  }
  for (Cq* cq : srq.completes_on) {
    // A CQ that has been destroyed since no longer knows the SRQ.
    if (std::erase(cq->shared_queues, queue_number(srq)) == 0) continue;
    purge(*cq, queue_number(srq));
    cq->demand -= srq.queue.requested;
  }
  srq.events.purge();
}

void add_srq_ops(abi::Ops& ops) {
  ops.create_srq = create_srq;
  ops.create_srq_ex = create_srq_ex;
  ops.modify_srq = modify_srq;
  ops.query_srq = query_srq;
  ops.get_srq_num = get_srq_num;
  ops.destroy_srq = [](ibv_srq* srq) { return destroy<Srq>("ibv_destroy_srq", srq); };
}

}  // namespace uroce::provider
