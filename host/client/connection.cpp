#include "host/client/connection.h"

#include <poll.h>
#include <pthread.h>

#include <atomic>

#include "common/clock.h"
#include "host/client/spawn.h"

namespace uroce::host {
namespace {

constexpr Nanos kReplyTime = 20 * kSecond;
constexpr Nanos kConnectTime = 2 * kSecond;
// Port 4791 may be held only by the sockets of a broker that has died, until one of its clients
// hands them to the new one.
constexpr Nanos kBusyPortTime = kSecond;
constexpr int kMaxStarts = 5;

void pause_briefly() { poll(nullptr, 0, 2); }

Message await(int socket, uint32_t sequence) {
  const Nanos deadline = monotonic_now() + kReplyTime;
  for (;;) {
    std::optional<Message> reply = fetch(socket);
    // Any other answers a request that was given up on.
    if (reply && reply->sequence == sequence) return std::move(*reply);
    const Nanos left = deadline - monotonic_now();
    if (left <= 0) {
      throw SetupError(ETIMEDOUT, fmt::format("the broker does not answer; continue or kill "
                                              "process {}",
                                              peer_pid(socket)));
    }
    pollfd readable{.fd = socket, .events = POLLIN};
    poll(&readable, 1, static_cast<int>(left / kMillisecond) + 1);
  }
}

[[noreturn]] void refuse_name() {
  throw SetupError(EACCES, fmt::format("another user's process holds the socket @uroce/{}/{}; "
                                       "`ss -xlp` shows it. End it, or use a network namespace",
                                       geteuid(), kBrokerName));
}

// A child that kept the broker's socket would keep its name from every later broker.
std::atomic<int> unclaimed_listener{-1};

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    if (const int listener = unclaimed_listener.exchange(-1); listener >= 0) close(listener);
  });
}

struct Unclaimed {
  explicit Unclaimed(int listener) { unclaimed_listener = listener; }
  ~Unclaimed() { unclaimed_listener = -1; }
};

// Binding the name decides who starts the broker, and lets everyone connect before it is up.
Fd reach_broker(const std::string& directory) {
  const Nanos deadline = monotonic_now() + kConnectTime;
  for (;;) {
    if (Fd socket = connect_local(kBrokerName)) return socket;
    const int error = errno;
    if (error == EACCES) refuse_name();
    if (const Fd listener = listen_local(kBrokerName)) {
      const Unclaimed unclaimed(listener.get());
      Fd socket = connect_local(kBrokerName);
      spawn_broker(directory, listener.get());
      if (socket) return socket;
    }
    errno = error;
    if (monotonic_now() > deadline) fail_errno("reach the broker");
    pause_briefly();
  }
}

}  // namespace

Connection Connection::open(Role role, const Settings& settings, bool returning) {
  for (int starts = 0; starts < kMaxStarts; ++starts) {
    Connection connection(reach_broker(settings.directory));
    if (connection.greet(role, settings, returning)) return connection;
  }
  throw SetupError(ECONNRESET, fmt::format("the broker exits as soon as it starts; run "
                                           "{}/uroce-broker to see whether it loads",
                                           settings.directory));
}

std::optional<Connection> Connection::find(const Settings& settings) {
  Connection connection(connect_local(kBrokerName));
  if (!connection.socket_ && errno == EACCES) refuse_name();
  if (connection.socket_ && connection.greet(Role::kTool, settings, false)) return connection;
  return {};
}

bool Connection::greet(Role role, const Settings& settings, bool returning) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : Settings{{}, settings.netdevs, settings.options}.variables()) {
    if (!value.empty()) variables.push_back(name + '=' + value);
  }
  Writer hello;
  hello.number(kProtocolVersion).number(static_cast<uint32_t>(role)).number(returning);
  try {
    call(Kind::kHello, hello.texts(variables));
    return true;
  } catch (const HangUp&) {
    return false;
  }
}

Message Connection::exchange(Message& request) {
  request.sequence = ++sequence_;
  if (post(socket_.get(), request)) return await(socket_.get(), request.sequence);
  if (errno == EPIPE || errno == ECONNRESET) throw HangUp{};
  fail_errno("send to the broker");
}

Message Connection::call(Kind kind, const Writer& body, std::initializer_list<int> fds) {
  Message request{.kind = kind, .body = body.bytes()};
  for (const int fd : fds) request.fds.push_back(duplicate(fd));
  const Nanos deadline = monotonic_now() + kBusyPortTime;
  Message reply = exchange(request);
  while (reply.error == EADDRINUSE && monotonic_now() < deadline) {
    pause_briefly();
    reply = exchange(request);
  }
  if (reply.error == 0) return reply;
  const std::string cause = Reader(reply.body).text();
  if (reply.setup) throw SetupError(reply.error, cause);
  throw Error(reply.error, cause);
}

}  // namespace uroce::host
