// The memory and the lock of a ring.
#pragma once

#include <infiniband/urocedv.h>

#include <atomic>
#include <cstdint>

#include "common/biased_lock.h"

namespace uroce::provider {

struct Pd;

// Owns a ring's entries. The doorbell record is apart, because it outlives a resize.
class Ring : public urocedv_ring {
 public:
  Ring() : urocedv_ring{} {}
  // Holds at least `depth` entries. They come from the allocator of `domain`, if it has one.
  Ring(uint32_t depth, uint32_t entry_size, urocedv_doorbell& record, Pd* domain,
       urocedv_resource resource);
  Ring(const Ring&) = delete;
  Ring& operator=(Ring&& other) noexcept;
  ~Ring();

  template <typename Entry>
  Entry& at(uint32_t index) const {
    return *static_cast<Entry*>(urocedv_ring_entry(this, index));
  }
  // The record is the only copy of the index, so direct verbs may move it too.
  uint32_t index() const { return urocedv_from_le32(doorbell->index); }
  void publish(uint32_t next) const { urocedv_store_release(&doorbell->index, next); }

 private:
  void* block_ = nullptr;
  Pd* allocator_ = nullptr;
  urocedv_resource resource_{};
};

// A lock that a thread domain can turn off.
class QueueLock {
 public:
  void disable() { enabled_ = false; }
  void lock() {
    if (enabled_) seat_ = lock_.enter();
  }
  void unlock() {
    if (enabled_) lock_.leave(seat_);
  }

  // Runs `action` and returns its result, unless taking the lock needs a call: then it is false.
  template <typename Action>
  bool try_with(Action action) {
    std::atomic<bool>* inside = lock_.try_enter();
    if (inside == nullptr) [[unlikely]] {
      if (enabled_) return false;
      inside = &unused_;
    }
    const bool result = action();
    inside->store(false, std::memory_order_release);
    return result;
  }

 private:
  bool enabled_ = true;
  std::atomic<bool> unused_{false};
  std::atomic<bool>* seat_ = nullptr;
  BiasedLock lock_;
};

}  // namespace uroce::provider
