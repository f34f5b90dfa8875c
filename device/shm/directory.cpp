#include "device/shm/directory.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>

#include "common/error.h"
#include "device/shm/remains.h"

namespace uroce::device {
namespace {

constexpr uint64_t kMaxMappable = uint64_t{1} << 40;

constexpr uint32_t kIsBigEndian = std::endian::native == std::endian::big ? 1 : 0;

uint64_t aligned(uint64_t size) { return (size + kMapAlignment - 1) & -kMapAlignment; }

void wipe(int file, uint64_t offset, uint64_t length) {
  fallocate64(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off64_t>(offset),
              static_cast<off64_t>(length));
}

}  // namespace

uint64_t random_word() {
  uint64_t word = 0;
  checked(getrandom(&word, sizeof word, 0), "get random numbers");
  return word;
}

void wake(int waker) {
  const int saved = errno;
  const uint64_t one = 1;
  // Not write(), which is a cancellation point.
  syscall(SYS_write, waker, &one, sizeof one);
  errno = saved;
}

Directory::Directory()
    : file_(make_shared_file("uroce-directory", aligned(sizeof(DirectoryLayout)))),
      waker_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")),
      mapping_(Mapping::shared(file_.get(), sizeof(DirectoryLayout))),
      end_(aligned(sizeof(DirectoryLayout))) {
  layout().is_big_endian.set(kIsBigEndian);
  layout().cookie.set(random_word() | 1);
  layout().cookie_address.set(reinterpret_cast<uintptr_t>(&layout().cookie));
  struct stat64 pid_namespace {};
  if (stat64("/proc/self/ns/pid", &pid_namespace) == 0) {
    layout().pid_namespace.set(pid_namespace.st_ino);
  }
}

void Directory::abandon() noexcept {
  file_.reset();
  waker_.reset();
}

std::byte* Directory::allocate(size_t length) {
  if (length == 0) fail(EINVAL, "cannot allocate 0 bytes");
  if (length > kMaxMappable) fail(ENOMEM, "cannot allocate {} bytes", length);
  const uint64_t offset = end_;
  grow_shared_file(fd(), offset + aligned(length));
  end_ += aligned(length);
  Mapping mapping = Mapping::shared(fd(), length, offset);
  std::byte* memory = mapping.as();
  blocks_.emplace(memory, Block{std::move(mapping), offset});
  return memory;
}

void Directory::free(std::byte* memory) {
  const auto found = blocks_.find(memory);
  if (found == blocks_.end()) fail(EINVAL, "the memory was not allocated by this device");
  if (found->second.regions != 0) fail(EBUSY, "the memory is still registered");
  wipe(fd(), found->second.offset, aligned(found->second.mapping.size()));
  blocks_.erase(found);
}

Directory::Block* Directory::find(const std::byte* memory) {
  auto next = blocks_.upper_bound(memory);
  if (next == blocks_.begin()) return nullptr;
  auto& [start, block] = *--next;
  return memory < start + block.mapping.size() ? &block : nullptr;
}

uint64_t Directory::hold(const std::byte* memory, uint64_t length) {
  Block* block = find(memory);
  if (block == nullptr) return 0;
  const auto skipped = static_cast<uint64_t>(memory - block->mapping.as());
  if (length > block->mapping.size() - skipped) return 0;
  ++block->regions;
  return block->offset + skipped;
}

void Directory::release(const std::byte* memory) {
  if (Block* block = find(memory)) --block->regions;
}

Counters sum_counters(const DirectoryLayout& layout) {
  Counters sum;
  for (const LaneRecord& lane : layout.lanes) {
    for (const CounterField& field : kCounterFields) {
      const uint64_t value = lane.counters.*field.member;
      sum.*field.member += layout.is_big_endian.get() == kIsBigEndian ? value : byte_swap(value);
    }
  }
  return sum;
}

Counters last_counters(int directory) {
  return sum_counters(*Mapping::shared(directory, sizeof(DirectoryLayout)).as<DirectoryLayout>());
}

std::vector<PartingWord> bury_lane(int directory) {
  std::vector<PartingWord> words;
  const Mapping mapping = Mapping::shared(directory, sizeof(DirectoryLayout));
  auto& layout = *mapping.as<DirectoryLayout>();
  layout.thread.exchange(0);
  for (const LaneRecord& lane : layout.lanes) {
    for (const PartingWord& word : lane.parting_words) {
      if (word.length.get() != 0 && word.length.get() <= sizeof word.datagram)
        words.push_back(word);
    }
  }
  wipe(directory, 0, aligned(sizeof layout));
  return words;
}

}  // namespace uroce::device
