// Memory keys. The records may lie in shared memory, where same-host peers check them too.
#pragma once

#include <deque>
#include <mutex>
#include <random>
#include <string>

#include "common/endian.h"
#include "device/commands.h"
#include "device/limits.h"

namespace uroce::device {

// The access flags of a flush start at this bit; rdma-core 44 has no names for them.
constexpr uint32_t kFlushAccessShift = 8;

enum class KeyKind : uint32_t { kFree, kRegion, kNullRegion, kWindow1, kWindow2 };

// Who wants what of a range.
struct Access {
  Key key;
  Pd pd;
  uint64_t address;
  uint64_t length;
  uint32_t rights;  // ibv_access_flags
  Qpn qp{};         // of a remote access
};

struct KeyRecord {
  Le32 key;
  Le32 kind;
  Le32 pd;
  Le32 rights;
  Le64 iova;
  Le64 length;
  Le64 memory;
  Le64 file_offset;  // of `memory` in the directory's file; 0 if peers cannot map it
  Le32 bound_qp;     // of a type 2 window
  Le32 parent;       // the key of a bound window's region
  Le32 windows;      // bound to this region
  Le32 reserved;

  bool is(KeyKind wanted) const { return kind.load() == static_cast<uint32_t>(wanted); }
  bool is_window() const { return is(KeyKind::kWindow1) || is(KeyKind::kWindow2); }
  bool covers(uint64_t address, uint64_t size) const {
    const uint64_t offset = address - iova.get();
    return offset <= length.get() && size <= length.get() - offset;
  }
  bool grants(const Access& access) const {
    return key.get() == raw(access.key) && pd.get() == access.pd &&
           (rights.get() & access.rights) == access.rights && covers(access.address, access.length);
  }
  // Where `address` is in the owner's address space.
  uint64_t locate(uint64_t address) const { return memory.get() + (address - iova.get()); }
};
static_assert(sizeof(KeyRecord) == 64);

constexpr uint32_t index_of(Key key) { return (raw(key) >> 8) % kMaxKeys; }

// Regions change only while no lane runs. Windows change on the data path, so a lock guards them.
class KeyTable {
 public:
  // `records` are kMaxKeys zeroed records.
  KeyTable(KeyRecord* records, uint64_t seed);

  Key allocate();
  // After this, peers no longer start on the region. Throws EBUSY if a window is bound to it.
  void withdraw(Key key);
  // Follows allocate() or withdraw().
  void set_region(Key key, const Region& region, uint64_t file_offset = 0);
  Key add_window(Pd pd, ibv_mw_type type);
  // Follows withdraw().
  void release(Key key);
  const KeyRecord& record(Key key) const { return records_[index_of(key)]; }

  // Null unless the key is a region's, and allows the access.
  std::byte* find_region(const Access& access) const {
    const KeyRecord& found = record(access.key);
    return found.is(KeyKind::kRegion) && found.grants(access)
               ? pointer(found.locate(access.address))
               : nullptr;
  }

  // Finds the memory behind an L_Key; null for the null MR.
  bool find_local(const Access& access, std::byte*& memory) const {
    const KeyRecord& found = record(access.key);
    memory = find_region(access);
    return memory != nullptr || (found.is(KeyKind::kNullRegion) && found.grants(access));
  }

  // Finds the memory behind an R_Key; null if the access is not allowed.
  std::byte* find_remote(const Access& access) const {
    std::byte* memory = find_region(access);
    return memory != nullptr || !record(access.key).is_window() ? memory : find_window(access);
  }
  // The same access, widened to all that its key covers.
  Access whole(Access access) const;

  // Each returns why it failed, or null.
  const char* bind(Key window, const urocedv_bind_seg& request, Pd pd, Qpn qp);
  // `remote_qp` is the QP that a send with invalidate came to, and 0 for a local invalidate.
  [[gnu::noinline]] const char* invalidate(Key key, Pd pd, Qpn remote_qp);

  // Why a find failed, in words.
  std::string explain(const Access& access) const;

 private:
  static std::byte* pointer(uint64_t address) {
    return reinterpret_cast<std::byte*>(static_cast<uintptr_t>(address));
  }
  KeyRecord& at(Key key) { return records_[index_of(key)]; }
  [[gnu::noinline]] std::byte* find_window(Access access) const;
  void unbind(KeyRecord& window);

  KeyRecord* records_;
  mutable std::mutex windows_;
  std::mt19937_64 random_;
  uint32_t first_;  // index; the rest follow it, so that few pages are touched
  uint32_t used_ = 0;
  std::deque<uint32_t> free_;
};

}  // namespace uroce::device
