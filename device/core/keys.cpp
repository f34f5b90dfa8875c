#include "device/core/keys.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::device {
namespace {

// A freed index rests behind this many others, so that a stale key stays wrong.
constexpr size_t kRestingKeys = 1024;

void set_kind(KeyRecord& record, KeyKind kind) { record.kind.store(static_cast<uint32_t>(kind)); }

const char* right_name(uint32_t rights) {
  if ((rights & IBV_ACCESS_LOCAL_WRITE) != 0) return "IBV_ACCESS_LOCAL_WRITE";
  if ((rights & IBV_ACCESS_REMOTE_WRITE) != 0) return "IBV_ACCESS_REMOTE_WRITE";
  if ((rights & IBV_ACCESS_REMOTE_READ) != 0) return "IBV_ACCESS_REMOTE_READ";
  if ((rights & IBV_ACCESS_REMOTE_ATOMIC) != 0) return "IBV_ACCESS_REMOTE_ATOMIC";
  return "the IBV_ACCESS_FLUSH right for this placement";
}

const char* check_region_for_bind(const KeyRecord& region, const Access& range, uint32_t rights) {
  constexpr uint32_t kWriting = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  if (!region.is(KeyKind::kRegion) || region.key.get() != raw(range.key)) return "no such MR";
  if (region.pd.get() != range.pd) return "the MR is in another protection domain";
  if ((region.rights.get() & IBV_ACCESS_MW_BIND) == 0) return "the MR lacks IBV_ACCESS_MW_BIND";
  if ((rights & kWriting) != 0 && (region.rights.get() & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return "a writable window needs an MR with IBV_ACCESS_LOCAL_WRITE";
  }
  return region.covers(range.address, range.length) ? nullptr : "the range is outside the MR";
}

}  // namespace

KeyTable::KeyTable(KeyRecord* records, uint64_t seed)
    : records_(records), random_(seed), first_(static_cast<uint32_t>(random_() % kMaxKeys)) {}

Key KeyTable::allocate() {
  uint32_t index = 0;
  if (used_ < kMaxKeys && free_.size() < kRestingKeys) {
    index = (first_ + used_++) % kMaxKeys;
  } else if (!free_.empty()) {
    index = free_.front();
    free_.pop_front();
  } else {
    fail(ENOMEM, "all {} memory keys are in use", kMaxKeys);
  }
  constexpr uint32_t kIndexBits = (kMaxKeys - 1) << 8;
  uint32_t key = (static_cast<uint32_t>(random_()) & ~kIndexBits) | index << 8;
  // Programs use 0 and ~0 for "no key".
  if (key == 0 || key == UINT32_MAX) key ^= 1;
  records_[index].key.set(key);
  return Key{key};
}

void KeyTable::set_region(Key key, const Region& region, uint64_t file_offset) {
  KeyRecord& record = at(key);
  record.pd.set(region.pd);
  record.rights.set(region.is_null ? uint32_t{IBV_ACCESS_LOCAL_WRITE} : region.access);
  record.iova.set(region.is_null ? 0 : region.iova);
  record.length.set(region.is_null ? UINT64_MAX : region.length);
  record.memory.set(reinterpret_cast<uintptr_t>(region.memory));
  record.file_offset.set(file_offset);
  set_kind(record, region.is_null ? KeyKind::kNullRegion : KeyKind::kRegion);
}

Key KeyTable::add_window(Pd pd, ibv_mw_type type) {
  const Key key = allocate();
  at(key).pd.set(pd);
  set_kind(at(key), type == IBV_MW_TYPE_1 ? KeyKind::kWindow1 : KeyKind::kWindow2);
  return key;
}

void KeyTable::withdraw(Key key) {
  KeyRecord& record = at(key);
  // The broker wipes the table of a process that has closed its socket with a raw system call.
  if (record.is(KeyKind::kFree)) return;
  if (record.windows.get() != 0) {
    fail(EBUSY, "{} memory windows are still bound to the MR", record.windows.get());
  }
  unbind(record);
  set_kind(record, KeyKind::kFree);
}

void KeyTable::release(Key key) {
  at(key) = {};
  free_.push_back(index_of(key));
}

std::byte* KeyTable::find_window(Access access) const {
  const std::lock_guard guard(windows_);
  const KeyRecord& window = record(access.key);
  const bool open = window.is_window() && window.parent.get() != 0 && window.grants(access) &&
                    (window.is(KeyKind::kWindow1) || window.bound_qp.get() == raw(access.qp));
  return open ? pointer(window.locate(access.address)) : nullptr;
}

Access KeyTable::whole(Access access) const {
  const std::lock_guard guard(windows_);
  access.address = record(access.key).iova.get();
  access.length = record(access.key).length.get();
  return access;
}

void KeyTable::unbind(KeyRecord& window) {
  if (window.parent.get() == 0) return;
  Le32& count = at(Key{window.parent.get()}).windows;
  count.set(count.get() - 1);
  window.parent.set(0);
}

const char* KeyTable::bind(Key key, const urocedv_bind_seg& request, Pd pd, Qpn qp) {
  const std::lock_guard guard(windows_);
  const Access range{Key{urocedv_from_le32(request.mr_lkey)}, pd, urocedv_from_le64(request.addr),
                     urocedv_from_le64(request.length), 0};
  const uint32_t rights = urocedv_from_le32(request.access);
  KeyRecord& window = at(key);
  if (!window.is_window() || window.key.get() >> 8 != raw(key) >> 8) return "no such window";
  if (window.pd.get() != pd) return "the window is in another protection domain";
  if (window.is(KeyKind::kWindow2)) {
    if (window.parent.get() != 0) return "a bound type 2 window must be invalidated first";
    if (range.length == 0) return "a type 2 window cannot be empty";
  } else if ((rights & IBV_ACCESS_ZERO_BASED) != 0) {
    return "a type 1 window cannot be zero-based";
  }
  KeyRecord& region = at(range.key);
  if (range.length != 0) {
    if (const char* fault = check_region_for_bind(region, range, rights)) return fault;
  }
  unbind(window);
  window.key.set((raw(key) & ~0xffU) | (urocedv_from_le32(request.new_rkey) & 0xff));
  if (range.length == 0) return nullptr;
  window.rights.set(rights);
  window.iova.set((rights & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : range.address);
  window.length.set(range.length);
  window.memory.set(region.locate(range.address));
  window.bound_qp.set(raw(qp));
  window.parent.set(raw(range.key));
  region.windows.set(region.windows.get() + 1);
  return nullptr;
}

const char* KeyTable::invalidate(Key key, Pd pd, Qpn remote_qp) {
  const std::lock_guard guard(windows_);
  KeyRecord& window = at(key);
  if (!window.is(KeyKind::kWindow2) || window.key.get() != raw(key)) {
    return "the key to invalidate is not that of a type 2 window";
  }
  if (window.pd.get() != pd) return "the window to invalidate is in another protection domain";
  if (remote_qp != Qpn{} && window.parent.get() != 0 && window.bound_qp.get() != raw(remote_qp)) {
    return "the window to invalidate is bound to another QP";
  }
  unbind(window);
  return nullptr;
}

std::string KeyTable::explain(const Access& access) const {
  const std::lock_guard guard(windows_);
  const KeyRecord& found = record(access.key);
  const uint32_t key = raw(access.key);
  if (found.is(KeyKind::kFree) || found.key.get() != key) {
    return fmt::format("key {:#x} names no MR or window; it may have been deregistered", key);
  }
  if (found.pd.get() != access.pd) {
    return fmt::format("key {:#x} belongs to another protection domain than the queue", key);
  }
  if (found.is_window()) {
    if (access.qp == Qpn{}) return fmt::format("key {:#x} is a window's, not an L_Key", key);
    if (found.parent.get() == 0) return fmt::format("the window of key {:#x} is not bound", key);
    if (found.is(KeyKind::kWindow2) && found.bound_qp.get() != raw(access.qp)) {
      return fmt::format("the window of key {:#x} is bound to another QP", key);
    }
  }
  if (const uint32_t missing = access.rights & ~found.rights.get(); missing != 0) {
    return fmt::format("key {:#x} lacks {}", key, right_name(missing));
  }
  const std::string range = fmt::format("{} bytes at {:#x}", access.length, access.address);
  if (found.covers(access.address, access.length)) {
    return fmt::format("the {} of key {:#x} are no longer mapped with those rights", range, key);
  }
  const uint64_t start = found.iova.get();
  const bool early = access.address < start;
  return fmt::format(
      "the {} {} {} bytes {} key {:#x}, which covers {} bytes at {:#x}", range,
      early ? "start" : "end",
      early ? start - access.address : access.address + access.length - start - found.length.get(),
      early ? "before the start of" : "past the end of", key, found.length.get(), start);
}

}  // namespace uroce::device
