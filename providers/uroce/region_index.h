// Regions by L_Key. It holds only those that something will look up: on-demand regions, for
// ibv_advise_mr, and with --explain all of them.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "device/commands.h"

namespace uroce::provider {

class RegionIndex {
 public:
  void set(uint32_t lkey, const device::Region& region) {
    const std::lock_guard lock(mutex_);
    regions_[lkey] = region;
  }
  void erase(uint32_t lkey) {
    const std::lock_guard lock(mutex_);
    regions_.erase(lkey);
  }
  std::optional<device::Region> find(uint32_t lkey) {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(lkey);
    return found != regions_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<uint32_t, device::Region> regions_;
};

// The memory at `address` in a region, or null unless all `length` bytes lie within it.
inline std::byte* translate(const device::Region& region, uint64_t address, uint64_t length) {
  const uint64_t offset = address - region.iova;
  if (region.is_null || offset > region.length || length > region.length - offset) return nullptr;
  // An implicit region starts at null, which pointer arithmetic may not.
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(region.memory) + offset);
}

}  // namespace uroce::provider
