// What the kernel would show of some devices under /sys and /dev, beside what it does show.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "host/broker/network.h"

namespace uroce::host {

struct Node {
  enum class Type : uint8_t { kFile, kLink, kDirectory };
  Type type = Type::kFile;
  std::string content;  // or a link's target

  bool operator==(const Node&) const = default;
};

// By path from the root, so a directory comes before what is in it.
using Tree = std::map<std::string, Node>;

Tree describe(const std::vector<device::Port>& ports, const Network& network);

// As Facilities::is_kernel_gid.
bool kernel_has_gid(const Gid& address);

}  // namespace uroce::host
