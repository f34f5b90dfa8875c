#include "tests/verbs/support/channel.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

namespace verbs_test {
namespace {

constexpr uint16_t kTcpPort = 18515;
constexpr int kOn = 1;

uroce::Fd tcp_socket() { return uroce::Fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

}  // namespace

Channel::Channel(const std::string& server) : server_(server) {
  if (server.empty()) {
    listener_ = tcp_socket();
    const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(kTcpPort)};
    ok(setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn));
    ok(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any));
    ok(listen(listener_.get(), SOMAXCONN));
  }
  socket_ = open();
}

uroce::Fd Channel::open() const {
  uroce::Fd opened;
  if (listener_) {
    opened.reset(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  } else {
    opened = tcp_socket();
    const sockaddr_in to{AF_INET, htons(kTcpPort), {inet_addr(server_.c_str())}};
    ok(connect(opened.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to));
  }
  ok(setsockopt(opened.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn));
  return opened;
}

Channel Channel::another() {
  tell({});
  hear();
  Channel opened;
  opened.socket_ = open();
  return opened;
}

void Channel::send(const Frame& frame) {
  if (::send(socket_.get(), &frame, sizeof frame, MSG_NOSIGNAL) < 0) give_up("the other end died");
}

Channel::Frame Channel::receive() {
  Frame frame{};
  if (recv(socket_.get(), &frame, sizeof frame, MSG_WAITALL) != sizeof frame) {
    give_up("the other end died");
  }
  other_end_left_ = frame.kind != Kind::kNumbers;
  return frame;
}

void Channel::tell(Numbers numbers) {
  send({.kind = Kind::kNumbers, .numbers = {htobe64(numbers[0]), htobe64(numbers[1])}});
}

Channel::Numbers Channel::hear(Where where) {
  const Frame frame = receive();
  if (other_end_left_) give_up("the other end has left the case", where);
  return {be64toh(frame.numbers[0]), be64toh(frame.numbers[1])};
}

bool Channel::has_news() const { return is_readable(socket_.get()); }

bool Channel::other_end_failed() const {
  Kind next = Kind::kNumbers;
  return recv(socket_.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0 || next == Kind::kFailed;
}

void Channel::finish(bool failed) {
  send({.kind = failed ? Kind::kFailed : Kind::kPassed});
  while (!other_end_left_) receive();
  other_end_left_ = false;
}

}  // namespace verbs_test
