// Creating, resizing and destroying CQs.
#include <algorithm>
#include <bit>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

constexpr uint64_t kTimestamps =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

// Rounds up as hardware and rxe do, since programs come to lean on the slack.
uint32_t capacity_for(int64_t entries) {
  check_range("cqe", entries, 1, device::kMaxCqe);
  return std::min(std::bit_ceil(static_cast<uint32_t>(entries) + 1) - 1, device::kMaxCqe);
}

Ring make_ring(Cq& cq, uint32_t capacity) {
  return {capacity, sizeof(urocedv_cqe), cq.doorbell, cq.domain.get(), UROCEDV_RESOURCE_CQ};
}

std::shared_ptr<EventQueue> find_channel(Context& context, const ibv_comp_channel* channel) {
  if (channel == nullptr) return nullptr;
  for (const auto& queue : context.channels) {
    if (queue->reader() == channel->fd) return queue;
  }
  fail(EINVAL, "the completion channel has been closed, or belongs to another context");
}

void apply_options(Context& context, Cq& cq, const ibv_cq_init_attr_ex& attr) {
  check_flags("wc_flags", attr.wc_flags, IBV_WC_STANDARD_FLAGS | kTimestamps, EOPNOTSUPP);
  check_flags("comp_mask", attr.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
              EOPNOTSUPP);
  const uint32_t flags = (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr.flags : 0;
  check_flags("flags", flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED, EOPNOTSUPP);
  if ((attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    cq.domain.reset(&context.get<Pd>(attr.parent_domain));
    if (!cq.domain->base) fail(EINVAL, "parent_domain is a plain PD");
  }
  if (flags != 0 || (cq.domain && cq.domain->td)) {
    cq.lock.disable();
    cq.session.disable();
  }
}

Cq* create(Context& context, int64_t entries, const ibv_cq_init_attr_ex& attr) {
  device::Nic& nic = context.nic();
  const uint32_t capacity = capacity_for(entries);
  check_range("comp_vector", attr.comp_vector, 0, kCompletionVectors - 1);
  auto cq = context.create<Cq>();
  apply_options(context, *cq, attr);
  cq->handle = context.index_of(*cq);
  cq->cqe = static_cast<int>(capacity);
  cq->requested = static_cast<uint32_t>(entries);
  cq->ring = make_ring(*cq, capacity);
  cq->events.connect(
      static_cast<ibv_cq*>(cq.get()),
      {&cq->mutex, &cq->cond, &cq->async_events_completed, &cq->comp_events_completed},
      context.async, find_channel(context, attr.channel));
  cq->device = nic.create_cq({.ring = cq->ring,
                              .capacity = capacity,
                              .timestamps = (attr.wc_flags & kTimestamps) != 0,
                              .observer = &cq->events});
  return cq.release();
}

ibv_cq* create_cq(ibv_context* handle, int entries, ibv_comp_channel* channel, int vector) {
  return make_verb("ibv_create_cq", [&] {
    return create(context_of(handle), entries,
                  {.channel = channel, .comp_vector = static_cast<uint32_t>(vector)});
  });
}

ibv_cq_ex* create_cq_ex(ibv_context* handle, ibv_cq_init_attr_ex* attr) {
  return make_verb("ibv_create_cq_ex", [&] {
    Cq* cq = create(context_of(handle), attr->cqe, *attr);
    enable_extended_polling(*cq);
    return abi::extended(cq);
  });
}

int resize_cq(ibv_cq* handle, int entries) {
  return verb("ibv_resize_cq", [&] {
    device::Nic& nic = context_of(handle->context).nic();
    Cq& cq = live<Cq>(handle);
    const uint32_t capacity = capacity_for(entries);
    Ring ring = make_ring(cq, capacity);
    const std::lock_guard lock(cq.lock);
    nic.resize_cq(*cq.device, ring, capacity);
    cq.ring = std::move(ring);
    cq.cqe = static_cast<int>(capacity);
    cq.requested = entries;
  });
}

int modify_cq(ibv_cq* handle, ibv_modify_cq_attr* attr) {
  return verb("ibv_modify_cq", [&] {
    const Cq& cq = live<Cq>(handle);
    check_flags("attr_mask", attr->attr_mask, IBV_CQ_ATTR_MODERATE);
    if (attr->attr_mask == 0) return;
    context_of(cq.context)
        .nic()
        .moderate_cq(*cq.device, attr->moderate.cq_count, attr->moderate.cq_period);
  });
}

void on_event_read(ibv_cq* cq) {
  EventQueue* channel = static_cast<Cq*>(cq)->events.channel();
  if (channel != nullptr && !is_inherited(cq->context)) channel->refill();
}

}  // namespace

void retire(Cq& cq) {
  {
    // A thread that holds one of its events may still poll it or arm it.
    const std::lock_guard lock(cq.lock);
    context_of(cq.context).nic().destroy_cq(cq.device);
    cq.device = nullptr;
  }
  cq.events.purge();
}

void add_cq_ops(abi::Ops& ops) {
  ops.create_cq = create_cq;
  ops.create_cq_ex = create_cq_ex;
  ops.resize_cq = resize_cq;
  ops.modify_cq = modify_cq;
  ops.cq_event = on_event_read;
  ops.destroy_cq = [](ibv_cq* cq) { return destroy<Cq>("ibv_destroy_cq", cq); };
}

}  // namespace uroce::provider
