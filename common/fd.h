// An owned file descriptor. Under the shim, a program that closes every descriptor misses it.
#pragma once

#include <unistd.h>

#include <utility>

#include "common/shim.h"
#include "common/uncancellable.h"

namespace uroce {

class Fd {
 public:
  Fd() = default;
  // The number may change.
  explicit Fd(int fd) { reset(fd); }
  // For a descriptor that will be released to the application. It keeps its number.
  static Fd for_program(int fd) {
    Fd owner;
    owner.adopt(fd, false);
    return owner;
  }
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    const Fd old(std::move(*this));
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() {
    const int fd = std::exchange(fd_, -1);
    return fd < 0 || uroce_preload_unshelter == nullptr || uroce_preload_unshelter(fd) ? fd : -1;
  }
  void reset(int fd = -1) {
    close(release());
    adopt(fd, true);
  }

 private:
  static void close(int fd) {
    if (fd < 0) return;
    const Uncancellable uncancellable;
    ::close(fd);
  }
  void adopt(int fd, bool may_move) {
    fd_ = fd >= 0 && uroce_preload_shelter != nullptr ? uroce_preload_shelter(fd, may_move) : fd;
    if (fd_ != fd) close(fd);
  }

  int fd_ = -1;
};

}  // namespace uroce
