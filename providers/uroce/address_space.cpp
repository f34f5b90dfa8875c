#include "providers/uroce/address_space.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>

#include "common/error.h"

namespace uroce::provider {
namespace {

struct Area {
  uint64_t start = 0;
  uint64_t end = 0;
  bool readable = false;
  bool writable = false;
};

// The kernel's struct procmap_query, which is newer than the headers that we build with.
struct MapQuery {
  enum : uint64_t { kReadable = 1, kWritable = 2, kCoveringOrNext = 0x10 };
  uint64_t size = sizeof(MapQuery);
  uint64_t flags = kCoveringOrNext;
  uint64_t address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t rights = 0;
  uint64_t unused[7]{};
};
constexpr unsigned long kProcmapQuery = _IOWR('f', 17, MapQuery);

class Maps {
 public:
  explicit operator bool() const { return file_ != nullptr; }

  // The first area that ends above `address`. Addresses must be asked for in rising order.
  std::optional<Area> find(uint64_t address) {
    MapQuery query{.address = address};
    if (ioctl(fileno(file_.get()), kProcmapQuery, &query) == 0) {
      return Area{query.start, query.end, (query.rights & MapQuery::kReadable) != 0,
                  (query.rights & MapQuery::kWritable) != 0};
    }
    return scan(address);
  }

 private:
  // Linux before 6.11 has only the text, whose lines start "START-END rwxp".
  std::optional<Area> scan(uint64_t address) {
    char start[17];
    char end[17];
    char rights[5];
    while (std::fscanf(file_.get(), " %16[0-9a-f]-%16s %4s%*[^\n]", start, end, rights) == 3) {
      const Area area{std::strtoull(start, nullptr, 16), std::strtoull(end, nullptr, 16),
                      rights[0] == 'r', rights[1] == 'w'};
      if (area.end > address) return area;
    }
    return std::nullopt;
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file_{std::fopen("/proc/self/maps", "re"), std::fclose};
};

}  // namespace

void check_mapped(const void* address, size_t length, bool write) {
  uintptr_t next = reinterpret_cast<uintptr_t>(address);
  if (length > UINTPTR_MAX - next) fail(EINVAL, "the range wraps round the address space");
  const uintptr_t end = next + length;
  Maps maps;
  // Without /proc there is no telling, and a bad range gives an error completion when it is used.
  if (!maps && errno == ENOENT) return;
  if (!maps) fail_errno("read the memory map");
  while (next < end) {
    const auto area = maps.find(next);
    if (!area || area->start > next) fail(EFAULT, "nothing is mapped at {:#x}", next);
    if (!area->readable && !area->writable) fail(EFAULT, "memory at {:#x} is inaccessible", next);
    if (write && !area->writable) {
      fail(EFAULT, "memory at {:#x} is read-only, but the access flags allow writes", next);
    }
    if (area->end >= end) break;
    next = static_cast<uintptr_t>(area->end);
  }
}

}  // namespace uroce::provider
