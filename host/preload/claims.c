#include "host/preload/claims.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct claim* claim_pages[kClaimPages];

/* Whose memory this is. The child of a vfork sees its parent's, and must not change it. */
static pid_t table_owner;

static void adopt_table(void) { table_owner = getpid(); }

static void follow_forks(void) {
  adopt_table();
  pthread_atfork(NULL, NULL, adopt_table);
}

/* Not fstat, which we answer ourselves. */
static bool identify(int fd, struct stat64* file) {
  return fstatat64(fd, "", file, AT_EMPTY_PATH) == 0;
}

static struct claim* make_page(unsigned index) {
  struct claim* page = __atomic_load_n(&claim_pages[index], __ATOMIC_ACQUIRE);
  if (page != NULL) return page;
  const size_t size = kClaimsPerPage * sizeof *page;
  struct claim* made = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (made == MAP_FAILED) return NULL;
  if (__atomic_compare_exchange_n(&claim_pages[index], &page, made, false, __ATOMIC_ACQ_REL,
                                  __ATOMIC_ACQUIRE)) {
    return made;
  }
  munmap(made, size);
  return page;
}

int uroce_preload_claim(int fd, const struct uroce_fd_ops* ops, void* cookie) {
  if (ops == NULL) {
    struct claim* claim = find_claim(fd);
    if (claim != NULL) __atomic_store_n(&claim->ops, NULL, __ATOMIC_RELEASE);
    return 0;
  }
  struct stat64 file;
  if (!identify(fd, &file)) return EBADF;
  if (fd >= kClaimPages * kClaimsPerPage) return EMFILE;
  struct claim* page = make_page(fd / kClaimsPerPage);
  if (page == NULL) return ENOMEM;

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, follow_forks);
  end_claim(fd); /* one that was closed behind libc's back */
  struct claim* claim = &page[fd % kClaimsPerPage];
  claim->cookie = cookie;
  claim->maker = getpid();
  claim->device = file.st_dev;
  claim->inode = file.st_ino;
  __atomic_store_n(&claim->ops, ops, __ATOMIC_RELEASE);
  return 0;
}

bool check_claim(int fd, struct claim* copy) {
  const struct claim* claim = find_claim(fd);
  if (claim == NULL) return false;
  const int saved = errno;
  struct stat64 file;
  *copy = *claim;
  if (identify(fd, &file) && file.st_dev == copy->device && file.st_ino == copy->inode) {
    return copy->ops != NULL;
  }
  end_claim(fd);
  errno = saved;
  return false;
}

void end_claim(int fd) {
  struct claim* claim = find_claim(fd);
  if (claim == NULL || getpid() != table_owner) return;
  const int saved = errno;
  const struct uroce_fd_ops* ops = __atomic_exchange_n(&claim->ops, NULL, __ATOMIC_ACQ_REL);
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
