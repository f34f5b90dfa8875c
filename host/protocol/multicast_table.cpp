#include "host/protocol/multicast_table.h"

#include <algorithm>
#include <cerrno>

#include "common/endian.h"
#include "common/error.h"

namespace uroce::host {

struct MulticastTable::Entry {
  Le32 name[4];  // the group's bytes; zero if the entry is free
  Le32 slots[kSlots / 32];

  static uint32_t word(const Gid& group, size_t index) {
    return std::bit_cast<std::array<Le32, 4>>(group)[index].get();
  }
  bool is(const Gid& group) const {
    for (size_t i = 0; i < 4; ++i) {
      if (name[i].load() != word(group, i)) return false;
    }
    return true;
  }
  void become(const Gid& group) {
    for (size_t i = 0; i < 4; ++i) name[i].store(word(group, i));
  }
};

struct MulticastTable::Layout {
  Le32 used;  // no later entry has ever been taken
  Le32 padding;
  Entry entries[kMaxGroups];
};

Fd MulticastTable::make_file() {
  static_assert(sizeof(Layout) == 8 + 144 * kMaxGroups);
  return make_shared_file("uroce-multicast", sizeof(Layout));
}

MulticastTable::MulticastTable(int file) : mapping_(Mapping::shared(file, sizeof(Layout))) {}

MulticastTable::Entry* MulticastTable::find(const Gid& group) const {
  Layout& table = *mapping_.as<Layout>();
  const uint32_t used = std::min(table.used.load(), kMaxGroups);
  for (uint32_t i = 0; i < used; ++i) {
    if (table.entries[i].is(group)) return &table.entries[i];
  }
  return nullptr;
}

void MulticastTable::join(const Gid& group, Slot slot) {
  Entry* entry = find(group);
  if (entry == nullptr) entry = find(Gid{});
  if (entry == nullptr) {
    Layout& table = *mapping_.as<Layout>();
    const uint32_t used = table.used.load();
    if (used >= kMaxGroups) fail(ENOMEM, "this host already has {} multicast groups", kMaxGroups);
    entry = &table.entries[used];
    table.used.store(used + 1);
  }
  entry->become(group);
  entry->slots[raw(slot) / 32].set_bits(1U << raw(slot) % 32);
}

void MulticastTable::leave(const Gid& group, Slot slot) {
  Entry* entry = find(group);
  if (entry == nullptr) return;
  Le32& word = entry->slots[raw(slot) / 32];
  word.store(word.load() & ~(1U << raw(slot) % 32));
  const auto is_empty = [](const Le32& bits) { return bits.load() == 0; };
  if (std::all_of(std::begin(entry->slots), std::end(entry->slots), is_empty)) entry->become(Gid{});
}

void MulticastTable::members(const Gid& group, std::vector<Slot>& slots) const {
  slots.clear();
  const Entry* entry = find(group);
  for (uint32_t i = 0; entry != nullptr && i < kSlots / 32; ++i) {
    for (uint32_t bits = entry->slots[i].load(); bits != 0; bits &= bits - 1) {
      slots.push_back(Slot{i * 32 + std::countr_zero(bits)});
    }
  }
}

}  // namespace uroce::host
