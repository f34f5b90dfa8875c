#include "providers/uroce/address_space.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"

namespace {

bool old_kernel = false;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
extern "C" int __real_ioctl(int fd, unsigned long request, ...);
extern "C" int __wrap_ioctl(int fd, unsigned long request, void* argument) {
  return old_kernel ? -1 : __real_ioctl(fd, request, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace uroce::provider {
namespace {

int verdict(const char* address, size_t length, bool write) {
  try {
    check_mapped(address, length, write);
    return 0;
  } catch (const Error& error) {
    return error.code();
  }
}

struct AddressSpace : testing::TestWithParam<bool> {};

TEST_P(AddressSpace, EveryPageOfTheRangeCounts) {
  old_kernel = GetParam();
  const size_t page = getpagesize();
  // Writable, read-only, writable, unmapped, writable, inaccessible.
  auto* base = static_cast<char*>(
      mmap(nullptr, 6 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(base + page, page, PROT_READ), 0);
  ASSERT_EQ(munmap(base + 3 * page, page), 0);
  ASSERT_EQ(mprotect(base + 5 * page, page, PROT_NONE), 0);

  EXPECT_EQ(verdict(base, page, true), 0);
  EXPECT_EQ(verdict(base, page + 1, true), EFAULT);
  EXPECT_EQ(verdict(base, 3 * page, false), 0);
  EXPECT_EQ(verdict(base, 3 * page, true), EFAULT);
  EXPECT_EQ(verdict(base + 2 * page, 3 * page, false), EFAULT);
  EXPECT_EQ(verdict(base + 4 * page, page, true), 0);
  EXPECT_EQ(verdict(base + 4 * page + 1, page, false), EFAULT);
  EXPECT_EQ(verdict(nullptr, 1, false), EFAULT);
  EXPECT_EQ(verdict(base, SIZE_MAX, false), EINVAL);
  munmap(base, 6 * page);
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTheIoctl, AddressSpace, testing::Bool());

}  // namespace
}  // namespace uroce::provider
