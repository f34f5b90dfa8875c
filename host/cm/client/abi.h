// Reading librdmacm's commands, and writing the replies that they point to.
#pragma once

#include <rdma/rdma_cma_abi.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <span>

#include "common/error.h"

namespace uroce::cm {

// Older libraries' structs end before these members.
template <typename T>
constexpr size_t least_size() {
  if constexpr (requires(T value) { value.ece; }) {
    return offsetof(T, ece);
  } else if constexpr (requires(T value) { value.ibdev_index; }) {
    return offsetof(T, ibdev_index);
  } else {
    return sizeof(T);
  }
}

template <typename Command>
Command read_command(std::span<const std::byte> bytes) {
  if (bytes.size() < least_size<Command>()) fail(EINVAL, "the command is too short");
  Command command{};
  std::memcpy(&command, bytes.data(), std::min(bytes.size(), sizeof command));
  return command;
}

inline void* user_pointer(uint64_t address) {
  if (address == 0) fail(EFAULT, "the command holds a null pointer");
  return reinterpret_cast<void*>(static_cast<uintptr_t>(address));
}

// Where a command's reply goes. Made before the command acts, so that a refusal changes nothing.
template <typename Reply>
class ReplyTo {
 public:
  template <typename Command>
  explicit ReplyTo(const Command& command)
      : to_(user_pointer(command.response)), size_(std::min<size_t>(command.out, sizeof(Reply))) {
    if (size_ < least_size<Reply>()) fail(ENOSPC, "the reply does not fit");
  }
  void write(const Reply& reply) const { std::memcpy(to_, &reply, size_); }

 private:
  void* to_;
  size_t size_;
};

}  // namespace uroce::cm
