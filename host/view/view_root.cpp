// The library that the shim loads to learn where the broker keeps the stand-in for sysfs.
//
// It asks afresh each time and keeps no connection, so forks, closed descriptors and new brokers
// need no thought, and what the program reads is never older than its last change to the network.
#include <atomic>

#include "common/uncancellable.h"
#include "host/client/connection.h"
#include "host/preload/hooks.h"
#include "host/protocol/inode.h"

namespace uroce::host {
namespace {

std::string find_root() {
  const Settings settings = Settings::from_environment();
  Message reply = outlasting_broker(
      [&] { return Connection::open(Role::kTool, settings).call(Kind::kHoldView); });
  Fd directory = reply.take_fd(0);
  const InodeId id = inode_id(directory.get());
  std::string path = Reader(reply.body).text();
  if (names(path, id)) return path;

  // The broker has other mounts than ours, as when containers share the host's network.
  static std::atomic<int> kept{-1};
  const auto through = [](int fd) { return fmt::format("/proc/self/fd/{}", fd); };
  if (!names(through(kept), id)) kept = directory.release();
  return through(kept);
}

int write_root(char* path, size_t size) noexcept try {
  const std::string root = find_root();
  if (root.size() >= size) return ENAMETOOLONG;
  std::memcpy(path, root.c_str(), root.size() + 1);
  return 0;
} catch (const std::exception& error) {
  say_once(error.what());
  return ENODEV;
}

}  // namespace
}  // namespace uroce::host

extern "C" [[gnu::visibility("default")]] uroce_view_root_fn uroce_view_root;

int uroce_view_root(char* path, size_t size) {
  const uroce::Uncancellable guard;
  return uroce::host::write_root(path, size);
}
