#include "common/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>

#include "common/error.h"

namespace uroce {

Mapping::Mapping(size_t size, int flags, int fd, uint64_t offset)
    : data_(mmap64(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, static_cast<off64_t>(offset))),
      size_(size) {
  if (data_ == MAP_FAILED) fail_errno("map memory");
}

Mapping Mapping::anonymous(size_t size) {
  return {size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0};
}

Mapping Mapping::shared(int fd, size_t size, uint64_t offset) {
  struct stat64 file {};
  checked(fstat64(fd, &file), "inspect shared memory");
  const auto length = static_cast<uint64_t>(file.st_size);
  if (offset > length || size > length - offset) {
    fail(EPROTO, "shared memory of {} bytes is too small", length);
  }
  return {size, MAP_SHARED, fd, offset};
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Mapping::keep_from_children() { madvise(data_, size_, MADV_DONTFORK); }

void grow_shared_file(int fd, uint64_t size) {
  // Past this limit the kernel would end the program with SIGXFSZ.
  rlimit64 limit{};
  checked(getrlimit64(RLIMIT_FSIZE, &limit), "read the limit on file size");
  if (size > limit.rlim_cur) {
    throw SetupError(EFBIG, "shared memory does not fit the limit on file size; raise ulimit -f");
  }
  checked(ftruncate64(fd, static_cast<off64_t>(size)), "size shared memory");
}

Fd make_shared_file(const char* name, uint64_t size) {
  Fd file(checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  grow_shared_file(file.get(), size);
  checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), "seal shared memory");
  return file;
}

}  // namespace uroce
