/* The calls in which a program waits for a completion channel among other descriptors. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>

#include "host/preload/claims.h"
#include "host/preload/next.h"

/* One call, to be tried with no timeout. */
struct attempt {
  struct uroce_wait wait;
  int (*call)(const struct attempt* attempt);
  void* entries;
  unsigned long count;
  int set; /* of epoll */
  int result;
  int error;
};

static bool is_over(struct uroce_wait* wait) {
  struct attempt* attempt = (struct attempt*)wait;
  attempt->result = attempt->call(attempt);
  attempt->error = errno;
  return attempt->result != 0;
}

static bool is_channel(int fd) {
  const struct claim* claim = find_entry(fd);
  const struct uroce_fd_ops* ops =
      claim != NULL ? __atomic_load_n(&claim->ops, __ATOMIC_ACQUIRE) : NULL;
  return ops != NULL && ops->before_wait != NULL;
}

/* True if the call need not block, as `attempt` has its result. */
static bool ends_soon(int channel, struct attempt* attempt) {
  attempt->wait.is_over = is_over;
  if (is_over(&attempt->wait) || announce_wait(channel, &attempt->wait)) {
    errno = attempt->error;
  } else {
    attempt->result = -1;
  }
  return attempt->result != 0;
}

static int try_poll(const struct attempt* attempt);

INTERPOSE(int, poll, (struct pollfd * fds, nfds_t count, int timeout)) {
  for (nfds_t i = 0; timeout != 0 && has_had_channel() && i < count; ++i) {
    if (!is_channel(fds[i].fd)) continue;
    struct attempt attempt = {.call = try_poll, .entries = fds, .count = count};
    if (ends_soon(fds[i].fd, &attempt)) return attempt.result;
    break;
  }
  return NEXT(poll)(fds, count, timeout);
}

static int try_poll(const struct attempt* attempt) {
  return NEXT(poll)(attempt->entries, attempt->count, 0);
}

INTERPOSE(int, __poll_chk, (struct pollfd * fds, nfds_t count, int timeout, size_t size)) {
  return size / sizeof *fds < count ? NEXT(__poll_chk)(fds, count, timeout, size)
                                    : shim_poll(fds, count, timeout);
}

/* A set remembers the last channel that joined it. That is only a hint, so it may go stale. */
INTERPOSE(int, epoll_ctl, (int set, int operation, int fd, struct epoll_event* event)) {
  const int result = NEXT(epoll_ctl)(set, operation, fd, event);
  struct claim* entry = result == 0 && is_channel(fd) ? make_entry(set) : NULL;
  if (entry != NULL && operation != EPOLL_CTL_DEL)
    __atomic_store_n(&entry->channel, fd, __ATOMIC_RELAXED);
  return result;
}

static int try_epoll(const struct attempt* attempt);

static bool epoll_ends_soon(int timeout, struct attempt* attempt) {
  const struct claim* entry = timeout != 0 ? find_entry(attempt->set) : NULL;
  const int channel = entry != NULL ? __atomic_load_n(&entry->channel, __ATOMIC_RELAXED) : -1;
  return is_channel(channel) && ends_soon(channel, attempt);
}

INTERPOSE(int, epoll_wait, (int set, struct epoll_event* events, int count, int timeout)) {
  struct attempt attempt = {.call = try_epoll, .entries = events, .count = count, .set = set};
  return epoll_ends_soon(timeout, &attempt) ? attempt.result
                                            : NEXT(epoll_wait)(set, events, count, timeout);
}

/* Signals that `signals` lets in are taken by the call that blocks. */
INTERPOSE(int, epoll_pwait,
          (int set, struct epoll_event* events, int count, int timeout, const sigset_t* signals)) {
  struct attempt attempt = {.call = try_epoll, .entries = events, .count = count, .set = set};
  return epoll_ends_soon(timeout, &attempt)
             ? attempt.result
             : NEXT(epoll_pwait)(set, events, count, timeout, signals);
}

static int try_epoll(const struct attempt* attempt) {
  return NEXT(epoll_wait)(attempt->set, attempt->entries, (int)attempt->count, 0);
}
