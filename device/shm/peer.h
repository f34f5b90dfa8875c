// Another process's directory, and copies straight to and from its memory.
#pragma once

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

  // Tells the peer's lane that this connection has news, and wakes its thread if that sleeps.
  [[gnu::noinline]] void ring();
  void abandon() noexcept;

  PeerQp look_up(Qpn number) const;
  // Whether its progress thread is known to be neither stopped nor dead.
  bool can_run() const;

  // Whether `request` names memory that copy() reaches with no system call.
  bool is_mapped(const Packet& request) const;
  // Does a read or write, if the peer's responder would allow it and the system does. On false,
  // the request must go through the rings, where any error gets its proper status.
  bool copy(const Packet& request, Buffers local);

 private:
  struct Target {
    uint64_t address;
    uint64_t file_offset;
    uint32_t thread;
    bool operator==(const Target&) const = default;
  };
  std::optional<Target> check(const Packet& request) const;
  bool may_copy();
  bool copy_by_kernel(const Packet& request, const Target& target, Buffers local);
  std::byte* map(uint64_t file_offset, uint32_t length);

  Fd file_;
  Fd waker_;
  Mapping mapping_;
  DirectoryLayout& layout_;
  LaneRecord& lane_;
  CopyRecord& copy_;
  const uint64_t bit_;
  const uint64_t own_cookie_;
  const bool shares_pids_;
  std::optional<bool> may_copy_;
  std::map<uint64_t, Mapping> windows_;  // onto its mappable memory, by offset
};

// Waits until the copy that `record` shows, if any, has ended or can no longer happen.
void await_copy(CopyRecord& record);

}  // namespace uroce::device
