/* The calls that take a path. libc's own functions call each other directly, so every one that a
 * program may use to reach sysfs is here, with its large-file and fortified forms. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>

#include "host/preload/claims.h"
#include "host/preload/next.h"
#include "host/preload/paths.h"

#define PATH_CALL(type, name, parameters, arguments) \
  INTERPOSE(type, name, parameters) {                \
    struct path_buffer buffer;                       \
    path = redirect(path, &buffer);                  \
    return NEXT(name) arguments;                     \
  }

#define OPEN_CALL(name, parameters, arguments, prologue) \
  INTERPOSE(int, name, parameters) {                     \
    prologue;                                            \
    if (is_cm_node(path)) return open_cm_node(flags);    \
    struct path_buffer buffer;                           \
    path = redirect(path, &buffer);                      \
    return NEXT(name) arguments;                         \
  }

#define TAKE_MODE                                                                  \
  va_list rest;                                                                    \
  va_start(rest, flags);                                                           \
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; \
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;                          \
  va_end(rest)

/* A claimed descriptor looks like the character device that its node links to. */
#define STAT_CALLS(stat, lstat, fstat, fstatat)                                           \
  PATH_CALL(int, stat, (const char* path, void* out), (path, out))                        \
  PATH_CALL(int, lstat, (const char* path, void* out), (path, out))                       \
  PATH_CALL(int, fstatat, (int at, const char* path, void* out, int flags),               \
            (at, path, out, flags))                                                       \
  INTERPOSE(int, fstat, (int fd, void* out)) {                                            \
    struct claim claim;                                                                   \
    return check_claim(fd, &claim) ? NEXT(stat)("/dev/null", out) : NEXT(fstat)(fd, out); \
  }

/* Programs built before glibc 2.33 pass the structure's version, which is the same in all. */
#define OLD_STAT_CALLS(bits)                                                                       \
  OVERRIDE(int, __xstat##bits, (int version, const char* path, void* out)) {                       \
    return (void)version, shim_stat##bits(path, out);                                              \
  }                                                                                                \
  OVERRIDE(int, __lxstat##bits, (int version, const char* path, void* out)) {                      \
    return (void)version, shim_lstat##bits(path, out);                                             \
  }                                                                                                \
  OVERRIDE(int, __fxstat##bits, (int version, int fd, void* out)) {                                \
    return (void)version, shim_fstat##bits(fd, out);                                               \
  }                                                                                                \
  OVERRIDE(int, __fxstatat##bits, (int version, int at, const char* path, void* out, int flags)) { \
    return (void)version, shim_fstatat##bits(at, path, out, flags);                                \
  }

#define CALLS_OF_WIDTH(bits)                                                                   \
  OPEN_CALL(open##bits, (const char* path, int flags, ...), (path, flags, mode), TAKE_MODE)    \
  OPEN_CALL(openat##bits, (int at, const char* path, int flags, ...), (at, path, flags, mode), \
            TAKE_MODE)                                                                         \
  OPEN_CALL(__open##bits##_2, (const char* path, int flags), (path, flags), )                  \
  OPEN_CALL(__openat##bits##_2, (int at, const char* path, int flags), (at, path, flags), )    \
  PATH_CALL(void*, fopen##bits, (const char* path, const char* mode), (path, mode))            \
  PATH_CALL(int, scandir##bits, (const char* path, void* list, void* filter, void* compare),   \
            (path, list, filter, compare))                                                     \
  STAT_CALLS(stat##bits, lstat##bits, fstat##bits, fstatat##bits)                              \
  OLD_STAT_CALLS(bits)

/* clang-format off */
CALLS_OF_WIDTH()
CALLS_OF_WIDTH(64)
#if __TIMESIZE == 32
STAT_CALLS(__stat64_time64, __lstat64_time64, __fstat64_time64, __fstatat64_time64)
#endif

PATH_CALL(int, statx, (int at, const char* path, int flags, unsigned mask, void* out),
          (at, path, flags, mask, out))
PATH_CALL(void*, opendir, (const char* path), (path))
PATH_CALL(int, chdir, (const char* path), (path))
PATH_CALL(int, access, (const char* path, int mode), (path, mode))
PATH_CALL(int, eaccess, (const char* path, int mode), (path, mode))
PATH_CALL(int, euidaccess, (const char* path, int mode), (path, mode))
PATH_CALL(int, faccessat, (int at, const char* path, int mode, int flags), (at, path, mode, flags))
PATH_CALL(ssize_t, readlink, (const char* path, char* out, size_t size), (path, out, size))
PATH_CALL(ssize_t, __readlink_chk, (const char* path, char* out, size_t size, size_t room),
          (path, out, size, room))
PATH_CALL(ssize_t, readlinkat, (int at, const char* path, char* out, size_t size),
          (at, path, out, size))
PATH_CALL(ssize_t, getxattr, (const char* path, const char* name, void* out, size_t size),
          (path, name, out, size))
PATH_CALL(ssize_t, lgetxattr, (const char* path, const char* name, void* out, size_t size),
          (path, name, out, size))
PATH_CALL(char*, canonicalize_file_name, (const char* path), (path))
PATH_CALL(char*, __realpath_chk, (const char* path, char* out, size_t room), (path, out, room))

/* Before glibc 2.36, dlsym finds the oldest realpath, which refuses to allocate. */
INTERPOSE(char*, realpath, (const char* path, char* out)) {
  if (out == NULL) return shim_canonicalize_file_name(path);
  struct path_buffer buffer;
  return NEXT(realpath)(redirect(path, &buffer), out);
}
/* clang-format on */
