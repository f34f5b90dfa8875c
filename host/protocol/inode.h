// Telling whether two descriptors or paths name the same file.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>

#include "common/error.h"

namespace uroce::host {

using InodeId = std::pair<uint64_t, uint64_t>;

// Not fstat, which the shim answers.
inline int inspect(int fd, struct stat64& file) { return fstatat64(fd, "", &file, AT_EMPTY_PATH); }

inline InodeId inode_id(int fd) {
  struct stat64 file {};
  checked(inspect(fd, file), "inspect a descriptor");
  return {file.st_dev, file.st_ino};
}

inline bool names(int fd, const InodeId& id) noexcept {
  struct stat64 file {};
  return inspect(fd, file) == 0 && InodeId(file.st_dev, file.st_ino) == id;
}

inline bool names(const std::string& path, const InodeId& id) noexcept {
  struct stat64 file {};
  return stat64(path.c_str(), &file) == 0 && InodeId(file.st_dev, file.st_ino) == id;
}

}  // namespace uroce::host
