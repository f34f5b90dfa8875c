#include "tests/verbs/support/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/verbs/support/check.h"

namespace verbs_test {
namespace {

constexpr size_t kPeriod = 65521;  // a prime, so that no misplaced packet or chunk matches

// Two periods, so that one period can be read from any phase.
const uint8_t* pattern(bool of_requester, size_t from) {
  static const std::vector<uint8_t> bytes = [] {
    std::vector<uint8_t> random(2 * kPeriod);
    uint32_t state = 1;
    for (size_t i = 0; i < kPeriod; ++i) {
      state = state * 1664525 + 1013904223;
      random[i] = random[i + kPeriod] = 1 + (state >> 16) % 255;
    }
    return random;
  }();
  return &bytes[(from + (of_requester ? kPeriod / 3 : 0)) % kPeriod];
}

}  // namespace

Buffer::Buffer(size_t bytes, bool on_requester) : size(bytes), on_requester_(on_requester) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) give_up("out of memory");
  madvise(memory, size, MADV_HUGEPAGE);
  data = static_cast<uint8_t*>(memory);
}

Buffer::~Buffer() { munmap(data, size); }

ibv_sge Buffer::part(size_t offset, size_t length) const {
  return {address_of(data + offset), static_cast<uint32_t>(length), mr != nullptr ? mr->lkey : 0};
}

void Buffer::fill() {
  for (size_t at = 0; at < size; at += kPeriod) {
    std::memcpy(data + at, pattern(on_requester_, 0), std::min(kPeriod, size - at));
  }
}

void Buffer::clear() { std::memset(data, 0, size); }

bool Buffer::holds(size_t offset, size_t length, size_t from) const {
  const uint8_t* expected = pattern(!on_requester_, from);
  for (size_t at = 0; at < length; at += kPeriod) {
    if (std::memcmp(data + offset + at, expected, std::min(kPeriod, length - at)) != 0)
      return false;
  }
  return true;
}

bool Buffer::holds_only(size_t offset, size_t length, size_t from) const {
  return is_blank(0, offset) && holds(offset, length, from) && is_blank(offset + length);
}

bool Buffer::is_blank(size_t offset, size_t length) const {
  const uint8_t* first = data + offset;
  return length == 0 || (*first == 0 && std::memcmp(first, first + 1, length - 1) == 0);
}

}  // namespace verbs_test
