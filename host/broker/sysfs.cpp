#include "host/broker/sysfs.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <algorithm>

#include "common/endian.h"
#include "common/error.h"
#include "device/limits.h"

namespace uroce::host {
namespace {

// Far above the numbers that the kernel gives its own devices.
constexpr size_t kFirstVerbsNode = 900;
// Every device node is a link to this one, which is 1:3.
constexpr const char* kNullDevice = "/dev/null";

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// As sysfs writes a GUID or a GID.
std::string in_groups(std::span<const std::byte> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    text += fmt::format("{}{:02x}", i > 0 && i % 2 == 0 ? ":" : "", static_cast<int>(bytes[i]));
  }
  return text;
}

class Builder {
 public:
  explicit Builder(Tree& tree, std::string base = {}) : tree_(tree), base_(std::move(base)) {}

  Builder in(const std::string& directory) const { return Builder(tree_, base_ + '/' + directory); }
  void file(const std::string& name, const std::string& line) const {
    add(name, {Node::Type::kFile, line + '\n'});
  }
  void link(const std::string& name, const std::string& target) const {
    add(name, {Node::Type::kLink, target});
  }

 private:
  void add(const std::string& name, const Node& node) const {
    const std::string path = (base_ + '/' + name).substr(1);
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      tree_.try_emplace(path.substr(0, end), Node{Node::Type::kDirectory});
    }
    tree_.try_emplace(path, node);
  }

  Tree& tree_;
  std::string base_;
};

std::string name_of(uint64_t ifindex, const Network& network) {
  const auto found = std::ranges::find(network.interfaces(), ifindex, &Interface::index);
  return found != network.interfaces().end() ? found->name : "lo";
}

void describe_port(const Builder& out, const device::Port& port, const Network& network) {
  out.file("state", port.active ? "4: ACTIVE" : "1: DOWN");
  out.file("phys_state", port.active ? "5: LinkUp" : "3: Disabled");
  out.file("link_layer", "Ethernet");
  out.file("lid", "0x0");
  out.file("lid_mask_count", "0");
  out.file("sm_lid", "0x0");
  out.file("sm_sl", "0");
  out.file("rate", "100 Gb/sec (4X EDR)");
  out.file("pkeys/0", "0xffff");
  for (size_t i = 0; i < port.gid_slots(); ++i) {
    const Gid gid = i < port.gids.size() ? port.gids[i] : Gid{};
    out.file(fmt::format("gids/{}", i), in_groups(bytes_of(gid)));
    if (gid.is_zero()) continue;
    out.file(fmt::format("gid_attrs/types/{}", i), "RoCE v2");
    out.file(fmt::format("gid_attrs/ndevs/{}", i), name_of(port.gid_interfaces[i].get(), network));
  }
}

void describe_device(const Builder& out, const device::Port& port, const Network& network) {
  const std::string guid = in_groups(bytes_of(Be64(port.guid)));
  out.file("node_type", "1: CA");
  out.file("node_guid", guid);
  out.file("sys_image_guid", guid);
  out.file("node_desc", "uroce");
  out.file("fw_ver", UROCE_VERSION);
  out.file("device/vendor", fmt::format("{:#06x}", device::kVendorId));
  out.file("device/device", fmt::format("{:#06x}", device::kVendorPartId));
  out.file("device/numa_node", "-1");
  const std::string netdev = port.netdev.empty() ? "lo" : port.netdev;
  out.link("device/net/" + netdev, "/sys/class/net/" + netdev);
  describe_port(out.in("ports/1"), port, network);
}

}  // namespace

Tree describe(const std::vector<device::Port>& ports, const Network& network) {
  Tree tree;
  const Builder root(tree);
  const Builder verbs = root.in("sys/class/infiniband_verbs");
  verbs.file("abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION));
  root.file("sys/class/misc/rdma_cm/abi_version", std::to_string(RDMA_USER_CM_ABI_VERSION));
  root.link("dev/infiniband/rdma_cm", kNullDevice);
  for (size_t index = 0; index < ports.size(); ++index) {
    const std::string node = fmt::format("uverbs{}", kFirstVerbsNode + index);
    root.link("dev/infiniband/" + node, kNullDevice);
    verbs.in(node).file("ibdev", ports[index].name);
    verbs.in(node).file("abi_version", "1");
    verbs.in(node).file("dev", "1:3");
    describe_device(root.in("sys/class/infiniband/" + ports[index].name), ports[index], network);
  }
  for (const char* real :
       {"/sys/class/infiniband/*", "/sys/class/infiniband_verbs/*", "/dev/infiniband/*"}) {
    for (const std::string& path : matches(real)) root.link(path.substr(1), path);
  }
  return tree;
}

bool kernel_has_gid(const Gid& address) {
  const std::string wanted = in_groups(bytes_of(address));
  return std::ranges::any_of(
      matches("/sys/class/infiniband/*/ports/*/gids/*"), [&](const std::string& path) {
        const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
        std::string text(wanted.size(), '\0');
        return read(file.get(), text.data(), text.size()) > 0 && text == wanted;
      });
}

}  // namespace uroce::host
