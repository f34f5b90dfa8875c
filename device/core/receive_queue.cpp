#include "device/core/receive_queue.h"

#include <cerrno>
#include <cstring>

#include "common/error.h"

namespace uroce::device {

void ReceiveQueue::resize(const urocedv_ring& ring) {
  const uint32_t count = waiting();
  if (count > ring.count) fail(EINVAL, "{} receives are waiting in the SRQ", count);
  for (uint32_t index = taken_; index != taken_ + count; ++index) {
    std::memcpy(urocedv_ring_entry(&ring, index), urocedv_ring_entry(&ring_, index),
                std::min(ring.stride, ring_.stride));
  }
  ring_ = ring;
}

}  // namespace uroce::device
