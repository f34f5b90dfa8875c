/* Preloaded, this gives sockets no more buffer than most hosts allow. net.core.rmem_max belongs to
 * the whole machine, so a test cannot lower it. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int setsockopt(int fd, int level, int name,
                                                      const void* value, socklen_t size) {
  static const int cap = 208 << 10;
  if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF)) value = &cap;
  return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}
