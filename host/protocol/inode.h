// Telling whether two descriptors or paths name the same file.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>

#include "common/error.h"

namespace uroce::host {

using InodeId = std::pair<uint64_t, uint64_t>;

inline InodeId inode_id(int fd) {
  struct stat64 file {};
  checked(fstat64(fd, &file), "inspect a descriptor");
  return {file.st_dev, file.st_ino};
}

inline bool names(int fd, const InodeId& id) noexcept {
  struct stat64 file {};
  return fstat64(fd, &file) == 0 && InodeId(file.st_dev, file.st_ino) == id;
}

inline bool names(const std::string& path, const InodeId& id) noexcept {
  struct stat64 file {};
  return stat64(path.c_str(), &file) == 0 && InodeId(file.st_dev, file.st_ino) == id;
}

}  // namespace uroce::host
