// Owned memory mappings, and the files behind shared ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "common/fd.h"

namespace uroce {

class Mapping {
 public:
  Mapping() = default;
  // Zeroed pages that cost nothing until they are touched.
  static Mapping anonymous(size_t size);
  // Throws unless the file covers the range, so that a short file cannot raise SIGBUS.
  static Mapping shared(int fd, size_t size, uint64_t offset = 0);

  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  template <typename T = std::byte>
  T* as() const {
    return static_cast<T*>(data_);
  }
  size_t size() const { return size_; }
  // The child of a fork does not get the mapping, and so does not keep its memory alive.
  void keep_from_children();

 private:
  Mapping(size_t size, int flags, int fd, uint64_t offset);

  void* data_ = nullptr;
  size_t size_ = 0;
};

// A sparse memfd that can never shrink.
Fd make_shared_file(const char* name, uint64_t size);
void grow_shared_file(int fd, uint64_t size);

}  // namespace uroce
