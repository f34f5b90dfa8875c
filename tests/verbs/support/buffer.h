// Memory for messages. A source holds a pattern with no zero byte, which differs between the two
// ends; a sink starts blank. So a check can tell where each byte came from.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace verbs_test {

struct Remote {
  uint64_t addr = 0;
  uint32_t rkey = 0;
};

inline uint64_t address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

class Buffer {
 public:
  Buffer(size_t bytes, bool on_requester);
  Buffer(const Buffer&) = delete;
  ~Buffer();

  ibv_sge part(size_t offset, size_t length) const;
  ibv_sge whole() const { return part(0, size); }
  // The same place in the other end's buffer.
  Remote remote(size_t offset = 0) const { return {other.addr + offset, other.rkey}; }
  volatile uint64_t& word(size_t index) const { return reinterpret_cast<uint64_t*>(data)[index]; }

  void fill();
  void clear();
  // Whether `length` bytes at `offset` are those at `from` in the other end's source.
  bool holds(size_t offset, size_t length, size_t from = 0) const;
  // The same, with all the rest blank.
  bool holds_only(size_t offset, size_t length, size_t from = 0) const;
  bool is_blank(size_t offset = 0) const { return is_blank(offset, size - offset); }
  bool is_blank(size_t offset, size_t length) const;

  uint8_t* data;
  size_t size;
  ibv_mr* mr = nullptr;
  Remote other;

 private:
  bool on_requester_;
};

}  // namespace verbs_test
