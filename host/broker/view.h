// A private directory of plain files that the shim shows in place of sysfs.
#pragma once

#include <string>

#include "common/fd.h"
#include "host/broker/sysfs.h"

namespace uroce::host {

class View {
 public:
  // Writes `tree` under `parent`, or throws and leaves nothing.
  View(const std::string& parent, const Tree& tree);
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View();

  // In the first of the usual places that has room.
  static std::unique_ptr<View> make(const Tree& tree);
  // Removes the views of this user's brokers that were killed.
  static void sweep();

  const std::string& path() const { return path_; }
  int directory() const { return directory_.get(); }
  // False if someone has cleaned it away.
  bool exists() const;

  // A reader sees each file whole, old or new.
  void update(const Tree& tree);

 private:
  void write(const std::string& path, const Node& node) const;

  std::string path_;
  Fd directory_;  // locked, which tells sweep() that it is in use
  Tree tree_;
};

}  // namespace uroce::host
