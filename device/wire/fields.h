// Cursors over a header's big-endian fields. Their callers have checked the bounds.
#pragma once

#include <cstddef>
#include <cstring>

#include "common/endian.h"

namespace uroce::device {

class FieldWriter {
 public:
  explicit FieldWriter(std::byte* to) : next_(to) {}
  std::byte* position() const { return next_; }

  template <typename T>
  void put(T value) {
    const Be<T> field(value);
    put_bytes(&field, sizeof field);
  }
  void put_bytes(const void* from, size_t size) {
    std::memcpy(next_, from, size);
    next_ += size;
  }

 private:
  std::byte* next_;
};

class FieldReader {
 public:
  explicit FieldReader(const std::byte* from) : next_(from) {}
  const std::byte* position() const { return next_; }

  template <typename T>
  T get() {
    Be<T> field;
    std::memcpy(&field, next_, sizeof field);
    next_ += sizeof field;
    return field.get();
  }

 private:
  const std::byte* next_;
};

}  // namespace uroce::device
