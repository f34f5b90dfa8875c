// The memory that a process shares with every same-host peer: how to wake it, and what a direct
// copy must check. All zeros mean "nothing here", so the broker can wipe it when the process dies.
#pragma once

#include <map>

#include "common/mapping.h"
#include "device/core/counters.h"
#include "device/core/keys.h"
#include "device/shm/frame.h"
#include "device/wire/parting_word.h"

namespace uroce::device {

constexpr uint32_t kMaxLanes = 4;
constexpr uint32_t kMaxPorts = 16;
constexpr uint32_t kMaxConnections = 2048;  // of one lane

struct QpRecord {
  Le32 state;  // an ibv_qp_state plus 1, or 0 if there is no QP
  Le32 peer;
  Le32 pd;
  Le16 rights;  // to copy directly
  Le16 mtu;
};

// Shows that one connection's peer is copying to or from this process.
struct CopyRecord {
  Le32 sequence;  // odd during a copy
  Le32 thread;
  // The copier's own array of struct iovec. The kernel reads it from here, so zeroing it cancels a
  // copy whose thread was stopped after its checks.
  Le64 ranges[2 * kMostCopyRanges];
  uint8_t reserved[56];
};
static_assert(sizeof(CopyRecord) == 320);

struct LaneRecord {
  Le64 rung;    // a bit for each connection number, modulo 64, that has news
  Le32 asleep;  // the progress thread needs waking for it
  uint8_t reserved[52];
  Le32 was_written;  // a peer has had a lone write for it, since it last cleared this
  uint8_t reserved2[60];
  Counters counters;  // in the owner's byte order
  uint8_t more_counters[512 - sizeof(Counters)];
  PartingWord parting_words[kMaxPorts];
  CopyRecord copies[kMaxConnections];
  QpRecord qps[kQpsPerSlot];
};
static_assert(sizeof(LaneRecord) == 128 + 512 + 1024 + 320 * 2048 + 262144);

struct DirectoryLayout {
  // The progress thread. Copies aim at it, not at the process: an exec ends it.
  Le32 thread;
  Le32 is_big_endian;
  // A peer that reads `cookie` at `cookie_address` knows that it may copy, and to whom.
  Le64 cookie;
  Le64 cookie_address;
  Le64 pid_namespace;
  uint8_t reserved1[96];
  LaneRecord lanes[kMaxLanes];
  KeyRecord keys[kMaxKeys];
};
static_assert(sizeof(DirectoryLayout) == 128 + kMaxLanes * sizeof(LaneRecord) + (64 << 18));

class Directory {
 public:
  Directory();

  DirectoryLayout& layout() const { return *mapping_.as<DirectoryLayout>(); }
  int fd() const { return file_.get(); }
  // An eventfd that wakes the progress thread.
  int waker() const { return waker_.get(); }
  void abandon() noexcept;

  // Memory that lies in the file, after the layout, so that peers can map it.
  std::byte* allocate(size_t length);
  void free(std::byte* memory);
  // Each notes a region that lies wholly in such memory. The first returns its offset, or 0.
  uint64_t hold(const std::byte* memory, uint64_t length);
  void release(const std::byte* memory);

 private:
  struct Block {
    Mapping mapping;
    uint64_t offset = 0;
    uint32_t regions = 0;
  };
  Block* find(const std::byte* memory);

  Fd file_;
  Fd waker_;
  Mapping mapping_;
  uint64_t end_;  // offsets are never reused, so a peer's stale mapping stays harmless
  std::map<const std::byte*, Block> blocks_;
};

// Offsets of mappable memory are multiples of this, the largest page size.
constexpr uint64_t kMapAlignment = 64 << 10;

Counters sum_counters(const DirectoryLayout& layout);
uint64_t random_word();
// Writes to a waker.
void wake(int waker);

}  // namespace uroce::device
