#include "host/protocol/body.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::host {
namespace {

struct ArrayHeader {
  Le32 count;
  Le32 stride;
};
static_assert(sizeof(ArrayHeader) == 8);

constexpr uint64_t padded(uint64_t size) { return (size + 7) / 8 * 8; }

[[noreturn]] void malformed() { fail(EPROTO, "a message to or from the broker is malformed"); }

}  // namespace

Writer& Writer::append(std::span<const std::byte> bytes) {
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  bytes_.resize(padded(bytes_.size()));
  return *this;
}

Writer& Writer::elements(std::span<const std::byte> bytes, size_t stride) {
  return record(ArrayHeader{Le32(bytes.size() / stride), Le32(stride)}).append(bytes);
}

Writer& Writer::texts(const std::vector<std::string>& values) {
  number(values.size());
  for (const std::string& value : values) text(value);
  return *this;
}

std::span<const std::byte> Reader::take(uint64_t size) {
  if (padded(size) > rest_.size()) malformed();
  const auto taken = rest_.first(size);
  rest_ = rest_.subspan(padded(size));
  return taken;
}

Reader::Elements Reader::elements(size_t least_stride) {
  const auto header = record<ArrayHeader>();
  if (header.stride.get() < least_stride) malformed();
  return {take(uint64_t{header.count.get()} * header.stride.get()), header.stride.get()};
}

std::string Reader::text() {
  const auto bytes = blob();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::vector<std::string> Reader::texts() {
  std::vector<std::string> values;
  for (uint64_t left = number(); left > 0; --left) values.push_back(text());
  return values;
}

}  // namespace uroce::host
