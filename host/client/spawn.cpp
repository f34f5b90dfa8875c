#include "host/client/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

#include "common/error.h"
#include "host/protocol/message.h"

namespace uroce::host {
namespace {

// A fork whose child sends no signal when it exits, and is hidden from the application's wait().
// A debugger would take it for a thread, so it is not traced. Emulators allow only the usual kind.
pid_t quiet_fork() {
  long first = CLONE_UNTRACED;
  long second = 0;
#ifdef __s390__
  std::swap(first, second);  // there the stack comes before the flags
#endif
  const auto child = static_cast<pid_t>(syscall(SYS_clone, first, second, 0L, 0L, 0L));
  return child < 0 && errno == EINVAL ? _Fork() : child;
}

// From here on only system calls are safe: other threads' locks are held for ever.
[[noreturn]] void leave(int status) {
  for (;;) syscall(SYS_exit_group, status);
}

// The broker closes the other descriptors itself, and unblocks the signals.
[[noreturn]] void become_broker(char* const* argv, char* const* envp, int listener) {
  if (listener != kBrokerListenerFd) syscall(SYS_dup3, listener, kBrokerListenerFd, 0);
  fcntl(kBrokerListenerFd, F_SETFD, 0);
  execve(argv[0], argv, envp);
  leave(1);
}

// The broker must see the real sysfs, and has no use for the application's other preloads.
std::vector<char*> broker_environment() {
  std::vector<char*> variables;
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with("LD_PRELOAD=")) variables.push_back(*each);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

void spawn_broker(const std::string& directory, int listener) {
  std::string program = directory + "/uroce-broker";
  if (directory.empty() || access(program.c_str(), X_OK) != 0) {
    throw SetupError(ENOENT, fmt::format("cannot run {}; start the program with `uroce run`, or "
                                         "take its environment from `uroce env` again",
                                         program));
  }
  char* const argv[] = {program.data(), nullptr};
  const std::vector<char*> envp = broker_environment();

  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t child = quiet_fork();
  if (child == 0) {
    setsid();
    const pid_t grandchild = quiet_fork();
    if (grandchild == 0) become_broker(argv, envp.data(), listener);
    leave(grandchild < 0 ? errno : 0);
  }
  int error = errno;
  int status = 0;
  if (child > 0) error = waitpid(child, &status, __WALL) == child ? WEXITSTATUS(status) : 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  if (error != 0) fail_errno("start the broker");
}

}  // namespace uroce::host
