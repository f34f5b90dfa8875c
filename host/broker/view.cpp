#include "host/broker/view.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

#include "common/error.h"

namespace uroce::host {
namespace {

constexpr const char* kParents[] = {"/dev/shm", "/tmp", "/var/tmp"};

std::string prefix() { return fmt::format("uroce-view-{}-", geteuid()); }

void remove_tree(const std::string& path) {
  const auto remove_one = [](const char* name, const struct stat64*, int, FTW*) {
    std::remove(name);
    return 0;
  };
  nftw64(path.c_str(), remove_one, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool is_ours_and_present(const Fd& directory) {
  struct stat64 state {};
  return fstat64(directory.get(), &state) == 0 && state.st_uid == geteuid() && state.st_nlink > 0;
}

// Empty if the directory is in use, is gone, or is not this user's.
Fd lock_directory(const std::string& path) {
  Fd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const bool ours =
      directory && flock(directory.get(), LOCK_EX | LOCK_NB) == 0 && is_ours_and_present(directory);
  return ours ? std::move(directory) : Fd();
}

}  // namespace

View::View(const std::string& parent, const Tree& tree) {
  // The broker of another network namespace may sweep it away before it is locked.
  for (int tries = 0; !directory_; ++tries) {
    path_ = fmt::format("{}/{}XXXXXX", parent, prefix());
    if (tries == 8 || mkdtemp(path_.data()) == nullptr) fail_errno("make a directory in " + parent);
    directory_ = lock_directory(path_);
    if (!directory_) rmdir(path_.c_str());
  }
  try {
    update(tree);
  } catch (...) {
    remove_tree(path_);
    throw;
  }
}

// Once a cleaner has removed it, any user may put something else under its name.
View::~View() {
  if (is_ours_and_present(directory_)) remove_tree(path_);
}

std::unique_ptr<View> View::make(const Tree& tree) {
  std::string causes;
  for (const char* parent : kParents) {
    try {
      return std::make_unique<View>(parent, tree);
    } catch (const Error& error) {
      causes += fmt::format("; {}: {}", parent, std::strerror(error.code()));
    }
  }
  throw SetupError(ENOSPC, "the device needs about 300 KiB in one temporary directory" + causes);
}

void View::sweep() {
  for (const char* parent : kParents) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(parent), closedir);
    while (const dirent64* entry = listing ? readdir64(listing.get()) : nullptr) {
      if (!std::string_view(entry->d_name).starts_with(prefix())) continue;
      const std::string path = fmt::format("{}/{}", parent, entry->d_name);
      if (const Fd locked = lock_directory(path)) remove_tree(path);
    }
  }
}

bool View::exists() const { return faccessat(directory(), "sys/class/infiniband", F_OK, 0) == 0; }

void View::write(const std::string& path, const Node& node) const {
  constexpr const char* kDraft = "draft";
  constexpr const char* kAction = "write the device's files";
  if (node.type == Node::Type::kDirectory) {
    checked(mkdirat(directory(), path.c_str(), 0755), kAction);
    return;
  }
  unlinkat(directory(), kDraft, 0);
  if (node.type == Node::Type::kLink) {
    checked(symlinkat(node.content.c_str(), directory(), kDraft), kAction);
  } else {
    const Fd file(checked(openat(directory(), kDraft, O_WRONLY | O_CREAT | O_EXCL, 0444), kAction));
    checked(::write(file.get(), node.content.data(), node.content.size()), kAction);
  }
  checked(renameat(directory(), kDraft, directory(), path.c_str()), kAction);
}

void View::update(const Tree& tree) {
  if (tree == tree_) return;
  for (auto old = tree_.rbegin(); old != tree_.rend(); ++old) {
    if (tree.contains(old->first)) continue;
    unlinkat(directory(), old->first.c_str(),
             old->second.type == Node::Type::kDirectory ? AT_REMOVEDIR : 0);
  }
  for (const auto& [path, node] : tree) {
    const auto old = tree_.find(path);
    if (old == tree_.end() || old->second != node) write(path, node);
  }
  // libibverbs takes a device whose directory has a new time for a new device.
  constexpr timespec kTimes[2] = {};
  for (const auto& [path, node] : tree) {
    if (node.type == Node::Type::kDirectory) utimensat(directory(), path.c_str(), kTimes, 0);
  }
  tree_ = tree;
}

}  // namespace uroce::host
