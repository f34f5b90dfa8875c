/* The calls that would replace the device's handler for faults in registered memory. */
#include <stddef.h>

#include "common/shim.h"
#include "host/preload/next.h"

typedef void (*handler_fn)(int);

static struct sigaction* diverted_segv;
static struct sigaction* diverted_bus;

void uroce_preload_divert_faults(struct sigaction* segv, struct sigaction* bus) {
  __atomic_store_n(&diverted_segv, segv, __ATOMIC_RELEASE);
  __atomic_store_n(&diverted_bus, bus, __ATOMIC_RELEASE);
}

static bool divert(int number, const struct sigaction* action, struct sigaction* old) {
  if (number != SIGSEGV && number != SIGBUS) return false;
  struct sigaction* kept =
      __atomic_load_n(number == SIGSEGV ? &diverted_segv : &diverted_bus, __ATOMIC_ACQUIRE);
  if (kept == NULL) return false;
  const struct sigaction before = *kept;
  if (action != NULL) *kept = *action;
  if (old != NULL) *old = before;
  return true;
}

INTERPOSE(int, sigaction, (int number, const struct sigaction* action, struct sigaction* old)) {
  return divert(number, action, old) ? 0 : NEXT(sigaction)(number, action, old);
}

#define SIGNAL_CALL(name, flags)                                                               \
  INTERPOSE(handler_fn, name, (int number, handler_fn handler)) {                              \
    struct sigaction action = {.sa_handler = handler, .sa_flags = (flags)};                    \
    return divert(number, &action, &action) ? action.sa_handler : NEXT(name)(number, handler); \
  }

SIGNAL_CALL(signal, SA_RESTART)
/* What `signal` means to a program built as strict ISO C. */
SIGNAL_CALL(__sysv_signal, SA_RESETHAND | SA_NODEFER)
