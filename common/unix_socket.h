// Sequenced-packet sockets between one user's processes in one network namespace. The names are
// abstract, so nothing outlives its owner; both ends check the other's user.
// Every socket is non-blocking and close-on-exec. librspreload leaves AF_UNIX alone.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "common/fd.h"

namespace uroce {

// Empty if the name is taken.
Fd listen_local(std::string_view name);
// Empty if no process of this user listens there; errno is EAGAIN if its backlog is full.
Fd connect_local(std::string_view name);
// Empty, with errno set, if nobody waits. Other users are turned away.
Fd accept_local(int listener);
// The other end's process, or 0 if it is in another PID namespace.
pid_t peer_pid(int socket);

constexpr size_t kMaxPassedFds = 8;

// False, with errno set, if the message was not sent. Never raises SIGPIPE.
bool send_message(int socket, std::span<const std::byte> bytes, std::span<const int> fds = {});
// As recv: 0 at hang-up, -1 with errno. A message that does not fit fails with EMSGSIZE.
ssize_t receive_message(int socket, std::span<std::byte> bytes, std::vector<Fd>* fds = nullptr,
                        int flags = 0);

template <typename T>
std::span<const std::byte> bytes_of(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}
template <typename T>
std::span<std::byte> writable_bytes_of(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

}  // namespace uroce
