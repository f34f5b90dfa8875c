#include "host/protocol/message.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/error.h"
#include "common/mapping.h"

namespace uroce::host {
namespace {

constexpr size_t kMaxInlineBody = 8192;
constexpr size_t kMaxBody = size_t{256} << 20;

struct Header {
  Le32 kind;
  Le32 sequence;
  Le16 error;
  Le16 setup;
  Le32 filed_size;  // of a body that is in the last descriptor's file
};
static_assert(sizeof(Header) == 16);

Fd write_file(const Bytes& body) {
  Fd file = make_shared_file("uroce-message", body.size());
  std::memcpy(Mapping::shared(file.get(), body.size()).as(), body.data(), body.size());
  return file;
}

Bytes read_file(const Fd& file, size_t size) {
  Bytes body(size);
  if (pread(file.get(), body.data(), size, 0) != static_cast<ssize_t>(size)) {
    fail(EPROTO, "a message's file is short");
  }
  return body;
}

// An empty message also reads as 0 bytes.
bool has_hung_up(int socket) {
  pollfd state{.fd = socket, .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

}  // namespace

Fd Message::take_fd(size_t index) {
  if (index >= fds.size() || !fds[index]) fail(EPROTO, "a message lacks a descriptor");
  return std::move(fds[index]);
}

bool post(int socket, const Message& message) {
  std::vector<int> fds;
  for (const Fd& fd : message.fds) fds.push_back(fd.get());
  const bool filed = message.body.size() > kMaxInlineBody;
  Bytes bytes = Writer()
                    .record(Header{Le32(static_cast<uint32_t>(message.kind)),
                                   Le32(message.sequence), Le16(message.error), Le16(message.setup),
                                   Le32(filed ? message.body.size() : 0)})
                    .bytes();
  const Fd file = filed ? write_file(message.body) : Fd();
  if (filed) {
    fds.push_back(file.get());
  } else {
    bytes.insert(bytes.end(), message.body.begin(), message.body.end());
  }
  return send_message(socket, bytes, fds);
}

std::optional<Message> fetch(int socket) {
  Message message;
  Bytes bytes(sizeof(Header) + kMaxInlineBody);
  const ssize_t size = receive_message(socket, bytes, &message.fds);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (size < 0 && errno != ECONNRESET) fail_errno("receive a message of the broker's protocol");
  if (size < 0 || (size == 0 && has_hung_up(socket))) throw HangUp{};

  const auto header = Reader(std::span(bytes).first(size)).record<Header>();
  message.kind = Kind{header.kind.get()};
  message.sequence = header.sequence.get();
  message.error = header.error.get();
  message.setup = header.setup.get() != 0;
  const size_t filed_size = header.filed_size.get();
  if (filed_size > kMaxBody) fail(EMSGSIZE, "a message of {} bytes is too long", filed_size);
  if (filed_size > 0) {
    message.body = read_file(message.take_fd(message.fds.size() - 1), filed_size);
    message.fds.pop_back();
  } else {
    message.body.assign(bytes.begin() + sizeof header, bytes.begin() + size);
  }
  return message;
}

Fd duplicate(int fd) {
  return Fd(checked(fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"));
}

std::pair<Fd, Fd> make_socket_pair() {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends),
          "open a Unix socket");
  return {Fd(ends[0]), Fd(ends[1])};
}

}  // namespace uroce::host
