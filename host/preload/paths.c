#include "host/preload/paths.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "host/preload/claims.h"

/* An entry point of a library that lies beside the shim. Null, with a message, if it is missing. */
static void* load(void** cache, const char* library, const char* symbol) {
  void* entry = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
  Dl_info shim;
  if (entry != NULL || dladdr(claim_pages, &shim) == 0) return entry;

  const char* slash = strrchr(shim.dli_fname, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", slash != NULL ? (int)(slash + 1 - shim.dli_fname) : 0,
           shim.dli_fname, library);
  void* handle = dlopen(path, RTLD_NOW | RTLD_NODELETE);
  if (handle != NULL) entry = dlsym(handle, symbol);
  if (entry == NULL) dprintf(2, "uroce: %s\n", dlerror());
  __atomic_store_n(cache, entry, __ATOMIC_RELEASE);
  return entry;
}

static bool is_under(const char* path, const char* directory) {
  const size_t length = strlen(directory);
  return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool is_in_view(const char* path) {
  return path != NULL && path[0] == '/' &&
         (is_under(path, "/sys/class/infiniband") ||
          is_under(path, "/sys/class/infiniband_verbs") ||
          is_under(path, "/sys/class/misc/rdma_cm") || is_under(path, "/dev/infiniband"));
}

const char* redirect(const char* path, struct path_buffer* buffer) {
  if (!is_in_view(path)) return path;
  static void* cache;
  const int saved = errno;
  const size_t size = strlen(path) + 1;
  uroce_view_root_fn* find_root = load(&cache, UROCE_VIEW_LIBRARY, UROCE_VIEW_ROOT);
  if (find_root != NULL && size < sizeof buffer->text &&
      find_root(buffer->text, sizeof buffer->text - size) == 0) {
    memcpy(strchr(buffer->text, '\0'), path, size);
    path = buffer->text;
  }
  errno = saved;
  return path;
}

bool is_cm_node(const char* path) {
  return path != NULL && strcmp(path, "/dev/infiniband/rdma_cm") == 0;
}

int open_cm_node(int flags) {
  static void* cache;
  uroce_cm_open_fn* open_cm = load(&cache, UROCE_CM_LIBRARY, UROCE_CM_OPEN);
  if (open_cm != NULL) return open_cm(flags, uroce_preload_claim);
  errno = ENODEV;
  return -1;
}
