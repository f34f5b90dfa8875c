// For working inside an application, where its signal handlers must not run.
#pragma once

#include <pthread.h>

#include <csignal>

namespace uroce {

// Keeps the application's signals from this thread, and from one that is made meanwhile.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

  // Whether a signal that is being held back would have ended a system call with EINTR.
  bool would_interrupt(bool is_restartable) const {
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action {};
      if (sigismember(&pending, number) != 1 || sigismember(&previous_, number) == 1) continue;
      sigaction(number, nullptr, &action);
      const bool restarts = is_restartable && (action.sa_flags & SA_RESTART) != 0;
      if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN && !restarts) return true;
    }
    return false;
  }

 private:
  sigset_t previous_{};
};

}  // namespace uroce
