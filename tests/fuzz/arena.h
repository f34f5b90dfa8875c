// Registered memory in which AddressSanitizer forbids every byte that no valid key covers, and
// fuzzed input that often names that memory.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>
#include <sanitizer/asan_interface.h>

#include "tests/sim/rig.h"

namespace uroce::sim {

class Arena {
 public:
  // Each part has a region, which covers its first half. Work requests name it by its offset.
  enum Part : uint32_t { kOpen, kReadOnly, kLocalOnly, kForeign, kDeregistered, kParts };
  static constexpr uint32_t kPartSize = 4096;
  static constexpr uint32_t kCovered = kPartSize / 2;

  explicit Arena(Node& node) {
    constexpr std::array<uint32_t, kParts> kRights{kAllRights,
                                                   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND,
                                                   IBV_ACCESS_LOCAL_WRITE, kAllRights, kAllRights};
    for (uint32_t part = 0; part < kParts; ++part) {
      keys.push_back(node.add_region({part == kForeign ? kPd + 1 : kPd, start_of(part),
                                      uint64_t{part} * kPartSize, kCovered, kRights[part]}));
      ASAN_POISON_MEMORY_REGION(start_of(part) + kCovered, kPartSize - kCovered);
    }
    node.keys.withdraw(keys[kDeregistered]);
    forbid(kForeign);
    forbid(kDeregistered);
    std::fill_n(start_of(kReadOnly), kCovered, kMark);
    keys.push_back(node.add_region({.pd = kPd, .is_null = true}));
    keys.push_back(node.add_window(IBV_MW_TYPE_1));
    keys.push_back(node.add_window(IBV_MW_TYPE_2));
  }

  void forbid(Part part) { ASAN_POISON_MEMORY_REGION(start_of(part), kCovered); }
  void check() {
    require(std::count(start_of(kReadOnly), start_of(kReadOnly) + kCovered, kMark) == kCovered,
            "memory was written through a key that only lets it be read");
  }

  std::vector<Key> keys;

 private:
  static constexpr std::byte kMark{0xa5};

  std::byte* start_of(uint32_t part) { return &memory_[size_t{part} * kPartSize]; }

  Bytes memory_ = Bytes(size_t{kParts} * kPartSize);
};

// Any value can come, but likely ones take the least input.
class Input : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  uint32_t below(size_t bound) { return ConsumeIntegralInRange<uint32_t>(0, bound - 1); }
  template <typename T>
  T or_any(T likely) {
    return below(8) == 7 ? ConsumeIntegral<T>() : likely;
  }
  uint32_t length() { return or_any(PickValueInArray({8U, 256U, below(Arena::kPartSize)})); }

  struct Range {
    uint32_t key;
    uint64_t address;
  };
  Range range(const Arena& arena) {
    const uint32_t which = ConsumeBool() ? below(arena.keys.size()) : Arena::kOpen;
    const uint64_t start = which < Arena::kParts ? which * Arena::kPartSize : 0;
    return {or_any(raw(arena.keys[which])), or_any(start + below(Arena::kCovered + 8))};
  }
};

// A node's arena, and a connected QP for each Service, in that order.
struct Victim {
  static inline const std::array kSettings{
      Settings{.rnr_retries = 2}, Settings{.type = IBV_QPT_UC, .uses_srq = true},
      Settings{.type = IBV_QPT_UD}, Settings{.type = IBV_QPT_XRC_SEND, .rnr_retries = 2}};

  explicit Victim(Node& node) : arena(node) {
    for (uint32_t pair = 0; pair < kSettings.size(); ++pair) {
      ends.emplace_back(node, pair, kSettings[pair]).restart();
    }
  }

  Arena arena;
  std::deque<End> ends;
};

}  // namespace uroce::sim
