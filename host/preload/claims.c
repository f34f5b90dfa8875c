#include "host/preload/claims.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct claim* claim_pages[kClaimPages];

/* Whose memory this is. The child of a vfork sees its parent's, and must not change it. */
static pid_t table_owner;
static bool had_channel;

static void adopt_table(void) { table_owner = getpid(); }

static void follow_forks(void) {
  adopt_table();
  pthread_atfork(NULL, NULL, adopt_table);
}

/* Not fstat, which we answer ourselves. */
bool identify(int fd, struct file_id* file) {
  struct stat64 status;
  if (fstatat64(fd, "", &status, AT_EMPTY_PATH) != 0) return false;
  *file = (struct file_id){status.st_dev, status.st_ino};
  return true;
}

bool still_names(int fd, const struct file_id* file) {
  const int saved = errno;
  struct file_id now;
  const bool is_same = identify(fd, &now) && now.device == file->device && now.inode == file->inode;
  errno = saved;
  return is_same;
}

struct claim* make_entry(int fd) {
  if (fd >= kClaimPages * kClaimsPerPage) return errno = EMFILE, NULL;
  struct claim* page = find_entry(fd);
  if (page != NULL) return page;
  const size_t size = kClaimsPerPage * sizeof *page;
  struct claim* made = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (made == MAP_FAILED) return NULL;
  if (!__atomic_compare_exchange_n(&claim_pages[fd / kClaimsPerPage], &page, made, false,
                                   __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
    munmap(made, size);
  }
  return find_entry(fd);
}

bool has_had_channel(void) { return __atomic_load_n(&had_channel, __ATOMIC_RELAXED); }

bool announce_wait(int fd, struct uroce_wait* among_others) {
  struct claim* claim = find_entry(fd);
  __atomic_add_fetch(&claim->readers, 1, __ATOMIC_SEQ_CST);
  const struct uroce_fd_ops* ops = __atomic_load_n(&claim->ops, __ATOMIC_SEQ_CST);
  const bool goes_on = ops == NULL || ops->before_wait == NULL || claim->maker != table_owner ||
                       ops->before_wait(claim->cookie, fd, among_others);
  __atomic_sub_fetch(&claim->readers, 1, __ATOMIC_RELEASE);
  if (!goes_on) errno = EINTR;
  return goes_on;
}

/* Returns the ops that the claim had. None of its threads is in the child of a fork. */
static const struct uroce_fd_ops* withdraw(struct claim* claim) {
  enum { kPauseNs = 20000, kMostPauses = 100000 };
  const struct uroce_fd_ops* ops = __atomic_exchange_n(&claim->ops, NULL, __ATOMIC_SEQ_CST);
  for (int pauses = 0; __atomic_load_n(&claim->readers, __ATOMIC_SEQ_CST) != 0; ++pauses) {
    if (pauses == kMostPauses || claim->maker != table_owner) break;
    syscall(SYS_nanosleep, &(struct timespec){0, kPauseNs}, NULL); /* no cancellation point */
  }
  return ops;
}

int uroce_preload_claim(int fd, const struct uroce_fd_ops* ops, void* cookie) {
  if (ops == NULL) {
    struct claim copy;
    if (check_claim(fd, &copy)) withdraw(find_entry(fd));
    return 0;
  }
  struct file_id file;
  struct claim* claim = identify(fd, &file) ? make_entry(fd) : NULL;
  if (claim == NULL) return errno;

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, follow_forks);
  end_claim(fd); /* one that was closed behind libc's back */
  if (claim->maker != getpid()) claim->readers = 0;
  claim->cookie = cookie;
  claim->maker = getpid();
  claim->file = file;
  if (ops->before_wait != NULL) __atomic_store_n(&had_channel, true, __ATOMIC_RELAXED);
  __atomic_store_n(&claim->ops, ops, __ATOMIC_RELEASE);
  return 0;
}

bool check_claim(int fd, struct claim* copy) {
  const struct claim* claim = find_claim(fd);
  if (claim == NULL) return false;
  *copy = *claim;
  if (still_names(fd, &copy->file)) return copy->ops != NULL;
  end_claim(fd);
  return false;
}

void end_claim(int fd) {
  struct claim* claim = find_claim(fd);
  if (claim == NULL || getpid() != table_owner) return;
  const int saved = errno;
  const struct uroce_fd_ops* ops = withdraw(claim);
  if (ops != NULL && ops->closed != NULL && claim->maker == table_owner) {
    ops->closed(claim->cookie, fd);
  }
  errno = saved;
}

void end_claims(unsigned first, unsigned last) {
  for (unsigned index = 0; index < kClaimPages; ++index) {
    if (__atomic_load_n(&claim_pages[index], __ATOMIC_ACQUIRE) == NULL) continue;
    for (unsigned fd = index * kClaimsPerPage; fd < (index + 1) * kClaimsPerPage; ++fd) {
      if (fd >= first && fd <= last) end_claim((int)fd);
    }
  }
}
