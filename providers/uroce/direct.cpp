// The direct verbs of infiniband/urocedv.h.
#include <algorithm>
#include <cstring>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

// Any provider's object may be passed in.
Context& our_context(ibv_context* handle) {
  if (!abi::drives(handle->device))
    fail(EOPNOTSUPP, "{} is not a uroce device", handle->device->name);
  Context& context = context_of(handle);
  context.driver.check_not_inherited();
  return context;
}

// `size` is that of the caller's struct, which may be newer than ours.
template <typename T, typename Attr, typename Describe>
int query(const char* name, typename T::Handle* handle, Attr* out, size_t size, Describe describe) {
  return verb(name, [&] {
    T& object = our_context(handle->context).template get<T>(handle);
    check_range("the size of the attributes", size, sizeof(Attr), SIZE_MAX);
    std::memset(out, 0, size);
    *out = describe(object);
  });
}

}  // namespace
}  // namespace uroce::provider

using namespace uroce;            // NOLINT(google-build-using-namespace)
using namespace uroce::provider;  // NOLINT(google-build-using-namespace)

bool urocedv_is_supported(ibv_device* device) { return abi::drives(device); }

int urocedv_query_qp(ibv_qp* qp, urocedv_qp* attr, size_t size) {
  return query<Qp>("urocedv_query_qp", qp, attr, size, [](const Qp& object) {
    return urocedv_qp{object.send.ring, object.recv.ring, object.handle};
  });
}

int urocedv_query_cq(ibv_cq* cq, urocedv_cq* attr, size_t size) {
  return query<Cq>("urocedv_query_cq", cq, attr, size,
                   [](const Cq& object) { return urocedv_cq{object.ring}; });
}

int urocedv_query_srq(ibv_srq* srq, urocedv_srq* attr, size_t size) {
  return query<Srq>("urocedv_query_srq", srq, attr, size, [](const Srq& object) {
    return urocedv_srq{object.queue.ring, kSharedQueue | object.handle};
  });
}

int urocedv_query_ah(ibv_ah* ah, urocedv_ah* attr, size_t size) {
  return query<Ah>("urocedv_query_ah", ah, attr, size,
                   [](const Ah& object) { return urocedv_ah{object.number}; });
}

void urocedv_ring_qp(ibv_qp* handle) {
  device::Qp* qp = static_cast<Qp*>(handle)->device;
  if (qp != nullptr && !is_inherited(handle->context)) device::ring(*qp);
}

void urocedv_progress_cq(ibv_cq* handle) {
  device::Cq* cq = static_cast<Cq*>(handle)->device;
  if (cq != nullptr && !is_inherited(handle->context)) device::progress(*cq);
}

void* urocedv_alloc_buf(ibv_context* handle, size_t length) {
  return make_verb("urocedv_alloc_buf", [&] {
    check_range("length", length, 1, PTRDIFF_MAX);
    Context& context = our_context(handle);
    context.buffers.reserve(context.buffers.size() + 1);
    return context.buffers.emplace_back(context.nic().allocate_mappable(length));
  });
}

int urocedv_free_buf(ibv_context* handle, void* buffer) {
  return verb("urocedv_free_buf", [&] {
    Context& context = our_context(handle);
    const auto found = std::find(context.buffers.begin(), context.buffers.end(), buffer);
    if (found == context.buffers.end()) fail(EINVAL, "this context did not allocate the buffer");
    context.nic().free_mappable(*found);
    context.buffers.erase(found);
  });
}
