#include "common/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "common/error.h"

namespace uroce {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

Fd open_socket() {
  return Fd(checked(socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0), "open a Unix socket"));
}

// Calls bind or connect with the abstract address of `name`.
template <typename Call>
int at_name(Call call, const Fd& socket, std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = fmt::format("uroce/{}/{}", geteuid(), name)
                            .copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
}

ucred credentials(int socket) {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(kMaxPassedFds * sizeof(int))]{};
};

}  // namespace

Fd listen_local(std::string_view name) {
  Fd socket = open_socket();
  if (at_name(bind, socket, name) < 0) {
    if (errno == EADDRINUSE) return {};
    fail_errno("bind a Unix socket");
  }
  checked(listen(socket.get(), SOMAXCONN), "listen on a Unix socket");
  return socket;
}

Fd connect_local(std::string_view name) {
  Fd socket = open_socket();
  if (at_name(connect, socket, name) < 0) return {};
  if (credentials(socket.get()).uid == geteuid()) return socket;
  errno = EACCES;
  return {};
}

Fd accept_local(int listener) {
  Fd socket(accept4(listener, nullptr, nullptr, kFlags));
  if (!socket || credentials(socket.get()).uid == geteuid()) return socket;
  errno = EACCES;
  return {};
}

pid_t peer_pid(int socket) { return credentials(socket).pid; }

bool send_message(int socket, std::span<const std::byte> bytes, std::span<const int> fds) {
  iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  Control control;
  if (fds.size() > kMaxPassedFds) {
    errno = EINVAL;
    return false;
  }
  if (!fds.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

ssize_t receive_message(int socket, std::span<std::byte> bytes, std::vector<Fd>* fds, int flags) {
  iovec part{bytes.data(), bytes.size()};
  Control control;
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  if (fds != nullptr) {
    fds->reserve(fds->size() + kMaxPassedFds);
    message.msg_control = control.bytes;
    message.msg_controllen = sizeof control.bytes;
  }
  const ssize_t size = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  if (size < 0) return size;
  const cmsghdr* header = fds != nullptr ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      fds->emplace_back(fd);
    }
  }
  if ((message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) == 0) return size;
  errno = (message.msg_flags & MSG_TRUNC) != 0 ? EMSGSIZE : EMFILE;
  return -1;
}

}  // namespace uroce
