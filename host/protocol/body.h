// The body of a message between the broker and its clients: records, arrays and texts, each a
// multiple of 8 bytes, in an order that the kind of message fixes.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/endian.h"
#include "common/unix_socket.h"

namespace uroce::host {

using Bytes = std::vector<std::byte>;

// No padding that could carry uninitialised bytes, or differ between ABIs.
template <typename T>
concept Record = std::has_unique_object_representations_v<T> && sizeof(T) % 8 == 0;

class Writer {
 public:
  template <Record T>
  Writer& record(const T& value) {
    return append(bytes_of(value));
  }
  template <Record T>
  Writer& array(const std::vector<T>& values) {
    return elements(std::as_bytes(std::span(values)), sizeof(T));
  }
  Writer& number(uint64_t value) { return record(Le64(value)); }
  Writer& blob(std::span<const std::byte> bytes) { return elements(bytes, 1); }
  Writer& text(std::string_view value) { return blob(std::as_bytes(std::span(value))); }
  Writer& texts(const std::vector<std::string>& values);

  const Bytes& bytes() const { return bytes_; }

 private:
  Writer& append(std::span<const std::byte> bytes);
  Writer& elements(std::span<const std::byte> bytes, size_t stride);

  Bytes bytes_;
};

// Throws EPROTO rather than read past the end.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <Record T>
  T record() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  template <Record T>
  std::vector<T> array() {
    const auto [bytes, stride] = elements(sizeof(T));
    std::vector<T> values(bytes.size() / stride);
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(&values[i], &bytes[i * stride], sizeof(T));
    return values;
  }
  uint64_t number() { return record<Le64>().get(); }
  std::span<const std::byte> blob() { return elements(1).bytes; }
  std::string text();
  std::vector<std::string> texts();

 private:
  struct Elements {
    std::span<const std::byte> bytes;
    size_t stride;
  };
  std::span<const std::byte> take(uint64_t size);
  Elements elements(size_t least_stride);

  std::span<const std::byte> rest_;
};

}  // namespace uroce::host
