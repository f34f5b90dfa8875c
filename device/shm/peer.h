// Another process's directory, and copies straight to and from its memory.
#pragma once

#include <sys/uio.h>

#include <map>
#include <optional>

#include "device/core/link.h"
#include "device/shm/directory.h"
#include "device/shm/frame.h"

namespace uroce::device {

class Peer {
 public:
  // Throws if the greeting or the directory is malformed.
  Peer(const Hello& hello, Fd directory, Fd waker, const DirectoryLayout& own);

  // `word` is its `is_polled` for this connection.
  void watch(const Le32& word) { is_polled_ = &word; }
  bool is_polling() const { return is_polled_->load(__ATOMIC_RELAXED) != 0; }

  // Tells the peer's lane that this connection has news, and wakes its thread if that sleeps.
  [[gnu::noinline]] void ring();
  void note_write() { lane_.was_written.store(1, __ATOMIC_RELAXED); }
  void abandon() noexcept;

  PeerQp look_up(Qpn number) const;
  // Whether its progress thread is known to be neither stopped nor dead.
  bool can_run() const;

  // Whether `request` names memory that copy_mapped() reaches, with no system call.
  bool maps(const Packet& request) const {
    return can_map_ && request.dma_length - 1 < kLongestMappedCopy &&
           layout_.keys[index_of(Key{request.key})].file_offset.get() != 0;
  }
  // Each does a read or write, if the peer's responder would allow it and the system does. On
  // false, the request must go through the rings, where any error gets its proper status.
  bool copy(const Packet& request, Buffers local);
  [[gnu::flatten]] bool copy_mapped(const Packet& request, std::byte* local);

  // Whether the system lets this process reach the peer's memory.
  [[gnu::noinline]] bool may_copy();
  enum Direction : uint8_t { kRead, kWrite };
  // Copies by the kernel, if `is_allowed()` once the peer can see and cancel the copy.
  template <typename Check>
  bool transfer(Direction direction, std::span<const iovec> local, std::span<const iovec> remote,
                Check is_allowed) {
    return announced(remote,
                     [&] { return is_allowed() && call_kernel(direction, local, remote.size()); });
  }

 private:
  // Above this, two cores and the rings beat one core.
  static constexpr uint32_t kLongestMappedCopy = 4 << 20;

  // The owner withdraws its memory and then looks at the record; this fills in the record, and
  // then `act` looks at whether the memory is withdrawn. So one of them sees the other.
  template <typename Act>
  bool announced(std::span<const iovec> remote, Act act) {
    const uint32_t sequence = announce(remote);
    const bool done = act();
    copy_.sequence.store(sequence + 1);
    return done;
  }
  uint32_t announce(std::span<const iovec> remote);
  bool call_kernel(Direction direction, std::span<const iovec> local, size_t ranges);

  struct Target {
    uint64_t address;
    uint64_t file_offset;
    bool operator==(const Target&) const = default;
  };
  std::optional<Target> check(const Packet& request) const;
  std::byte* map(uint64_t file_offset, uint32_t length);
  [[gnu::noinline]] const Mapping* add_window(uint64_t start, uint64_t size);

  Fd file_;
  Fd waker_;
  Mapping mapping_;
  DirectoryLayout& layout_;
  LaneRecord& lane_;
  CopyRecord& copy_;
  const uint64_t bit_;
  const uint64_t own_cookie_;
  const bool shares_pids_;
  const bool can_map_;
  const Le32* is_polled_ = nullptr;
  std::optional<bool> may_copy_;
  std::map<uint64_t, Mapping> windows_;  // onto its mappable memory, by offset
};

inline iovec remote_range(uint64_t address, size_t length) {
  return {reinterpret_cast<void*>(static_cast<uintptr_t>(address)), length};
}

// Waits until the copy that `record` shows, if any, has ended or can no longer happen.
// `socket` is that of the record's connection.
void await_copy(CopyRecord& record, int socket);

}  // namespace uroce::device
