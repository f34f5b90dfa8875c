// The broker's process. A client starts it, and it exits when it has had nothing to do for a while.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>

#include "common/error.h"
#include "host/broker/broker.h"

namespace uroce::host {
namespace {

// Long enough for the commands of a script to share one broker.
constexpr Nanos kLinger = 200 * kMillisecond;
constexpr Nanos kShortageRest = 50 * kMillisecond;

// Sheds what the process that started us happened to have.
void leave_parent() {
  closefrom(kBrokerListenerFd + 1);
  const int null = checked(open("/dev/null", O_RDWR), "open /dev/null");
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, fd);
  if (null > kBrokerListenerFd) close(null);
  checked(chdir("/"), "leave the working directory");
  umask(077);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Fd catch_signals() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&ending, number);
  sigprocmask(SIG_SETMASK, &ending, nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  return Fd(checked(signalfd(-1, &ending, SFD_CLOEXEC), "catch signals"));
}

void serve(int listener) {
  EventLoop loop;
  Broker broker(loop, make_connection_manager);
  bool done = false;
  const Fd signals = catch_signals();
  const Subscription on_signal = loop.watch(signals.get(), [&] { done = true; });

  Subscription rest;
  const Subscription on_client = loop.watch(listener, [&] {
    if (Fd connection = accept_local(listener)) return broker.admit(std::move(connection));
    if (errno == EAGAIN || errno == EACCES) return;
    // Out of descriptors or memory: the client waits, and we do not spin.
    loop.rewatch(listener, 0);
    rest = loop.at(monotonic_now() + kShortageRest, [&] { loop.rewatch(listener, EPOLLIN); });
  });

  Subscription ending;
  while (!done) {
    if (!broker.idle()) {
      ending.reset();
    } else if (!ending) {
      ending = loop.at(monotonic_now() + kLinger, [&] { done = broker.idle(); });
    }
    loop.turn();
  }
}

}  // namespace
}  // namespace uroce::host

int main() try {
  using namespace uroce::host;
  // Listening again makes this the process that clients find at the other end.
  if (listen(kBrokerListenerFd, SOMAXCONN) != 0) {
    uroce::say("the broker loads, but it is not a command: uroce starts it when it is needed");
    return 2;
  }
  leave_parent();
  View::sweep();
  serve(kBrokerListenerFd);
  return 0;
} catch (const std::exception& error) {
  uroce::say(error.what());
  return 1;
}
