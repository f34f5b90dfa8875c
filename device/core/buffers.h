// A cursor over a list of buffers in the application's memory, whose keys have been checked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "device/core/guarded.h"

namespace uroce::device {

struct Buffer {
  std::byte* data;  // null in the null MR, which reads as zeros and swallows writes
  uint32_t length;
};

// Callers never go past the end of the list.
class Buffers {
 public:
  Buffers() = default;
  explicit Buffers(const Buffer* list) : next_(list) {}

  // Takes the next contiguous piece, of at most `limit` bytes. `limit` is not 0.
  Buffer take(uint32_t limit) {
    while (offset_ == next_->length) {
      ++next_;
      offset_ = 0;
    }
    const Buffer piece{next_->data != nullptr ? next_->data + offset_ : nullptr,
                       std::min(limit, next_->length - offset_)};
    offset_ += piece.length;
    return piece;
  }

  void skip(uint32_t length) {
    while (length > 0) length -= take(length).length;
  }

  // Copies the next `length` bytes out. False if the memory is gone.
  bool gather(std::byte* to, uint32_t length) {
    const std::byte* whole = take_whole(length);
    return whole != nullptr ? guarded_copy(to, whole, length) : gather_pieces(to, length);
  }

  // Fills the next `length` bytes. False if the memory is gone.
  bool scatter(const std::byte* from, uint32_t length) {
    std::byte* whole = take_whole(length);
    return whole != nullptr ? guarded_copy(whole, from, length) : scatter_pieces(from, length);
  }

 private:
  // The usual case: null unless the bytes lie together in the current buffer.
  std::byte* take_whole(uint32_t length) {
    if (length == 0 || length > next_->length - offset_ || next_->data == nullptr) [[unlikely]]
      return nullptr;
    return next_->data + std::exchange(offset_, offset_ + length);
  }

  bool gather_pieces(std::byte* to, uint32_t length) {
    while (length > 0) {
      const Buffer piece = take(length);
      if (piece.data == nullptr) [[unlikely]] {
        std::memset(to, 0, piece.length);
      } else if (!guarded_copy_any(to, piece.data, piece.length)) [[unlikely]] {
        return false;
      }
      to += piece.length;
      length -= piece.length;
    }
    return true;
  }

  bool scatter_pieces(const std::byte* from, uint32_t length) {
    while (length > 0) {
      const Buffer piece = take(length);
      if (piece.data != nullptr && !guarded_copy_any(piece.data, from, piece.length)) [[unlikely]] {
        return false;
      }
      from += piece.length;
      length -= piece.length;
    }
    return true;
  }

  const Buffer* next_ = nullptr;
  uint32_t offset_ = 0;
};

}  // namespace uroce::device
