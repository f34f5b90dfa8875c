#include "tools/program.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <cstring>

#include "common/fd.h"
#include "host/client/split.h"

namespace uroce::tools {
namespace {

std::string look_up(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* path = std::getenv("PATH");
  for (const std::string_view directory :
       host::split(path != nullptr ? path : "/bin:/usr/bin", ":")) {
    std::string file = fmt::format("{}/{}", directory, name);
    if (access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

template <typename T>
bool read_at(const Fd& file, T& object, uint64_t offset) {
  return pread64(file.get(), &object, sizeof object, static_cast<off64_t>(offset)) == sizeof object;
}

// Whether it is a program of our own word size that names no loader.
bool is_static(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  ElfW(Ehdr) header{};
  ElfW(Phdr) segment{};
  if (!read_at(file, header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof segment) {
    return false;
  }
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    if (!read_at(file, segment, header.e_phoff + i * sizeof segment)) return false;
    if (segment.p_type == PT_INTERP) return false;
  }
  return !std::string_view(path).substr(path.rfind('/') + 1).starts_with("ld-");
}

// The loader ignores LD_PRELOAD in a program that gains privileges.
const char* privilege_of(const std::string& path) {
  struct stat64 file {};
  if (stat64(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return nullptr;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  const bool capable =
      getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
  return capable ? "has file capabilities" : nullptr;
}

}  // namespace

std::string obstacle_to_preloading(const std::string& name) {
  const std::string path = look_up(name);
  if (const char* privilege = privilege_of(path)) {
    return fmt::format(
        "{} {}, so it cannot be preloaded and will not see the device; run a plain copy of it, or "
        "put `uroce run` after it, as in `sudo uroce run`",
        path, privilege);
  }
  if (!is_static(path)) return {};
  return fmt::format(
      "{} is statically linked, so it cannot be preloaded and will not see the device; link it "
      "dynamically. Dynamic programs that it starts will see it",
      path);
}

}  // namespace uroce::tools
