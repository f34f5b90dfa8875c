#include "providers/uroce/ring.h"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "providers/uroce/queues.h"

namespace uroce::provider {
namespace {

constexpr size_t kAlignment = 64;

}  // namespace

Ring::Ring(uint32_t depth, uint32_t entry_size, urocedv_doorbell& record, Pd* domain,
           urocedv_resource resource)
    : urocedv_ring{nullptr, &record, std::bit_ceil(depth), entry_size}, resource_(resource) {
  const size_t size = size_t{count} * stride;
  if (domain != nullptr && domain->allocate != nullptr) {
    void* given = domain->allocate(domain, domain->allocator_context, size, kAlignment, resource);
    if (given == nullptr) fail(ENOMEM, "the parent domain's allocator refused {} bytes", size);
    if (given != IBV_ALLOCATOR_USE_DEFAULT) {
      entries = block_ = std::memset(given, 0, size);
      allocator_ = domain;
      return;
    }
  }
  // calloc packs small rings together, and leaves the pages of large ones untouched.
  size_t space = size + kAlignment;
  entries = block_ = std::calloc(1, space);
  if (block_ == nullptr) fail(ENOMEM, "there is no memory for a ring of {} bytes", size);
  std::align(kAlignment, size, entries, space);
}

Ring& Ring::operator=(Ring&& other) noexcept {
  std::swap<urocedv_ring>(*this, other);
  std::swap(block_, other.block_);
  std::swap(allocator_, other.allocator_);
  std::swap(resource_, other.resource_);
  return *this;
}

Ring::~Ring() {
  if (allocator_ != nullptr) {
    allocator_->deallocate(allocator_, allocator_->allocator_context, block_, resource_);
  } else {
    std::free(block_);
  }
}

void WorkQueue::allocate(uint32_t depth, uint32_t stride, Pd* domain, urocedv_resource resource) {
  ring = Ring(depth, stride, doorbell, domain, resource);
  wr_ids.resize(ring.count);
  requested = depth;
  capacity = depth > 0 ? ring.count : 0;
}

}  // namespace uroce::provider
