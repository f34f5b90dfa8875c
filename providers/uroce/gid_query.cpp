#include "providers/uroce/gid_query.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

class Command {
 public:
  explicit Command(ib_uverbs_ioctl_hdr& header) : attributes_(header.attrs, header.num_attrs) {}

  // A short input lies in the attribute itself.
  template <typename Number>
  Number input(uint16_t id) const {
    Number value = 0;
    std::memcpy(&value, &find(id).data, sizeof value);
    return value;
  }
  std::span<std::byte> output(uint16_t id) const {
    ib_uverbs_attr& attribute = find(id);
    attribute.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    return {reinterpret_cast<std::byte*>(static_cast<uintptr_t>(attribute.data)), attribute.len};
  }

 private:
  ib_uverbs_attr& find(uint16_t id) const {
    const auto found = std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
    if (found == attributes_.end()) fail(EINVAL, "the command lacks attribute {}", id);
    return *found;
  }

  std::span<ib_uverbs_attr> attributes_;
};

template <typename T>
void fill(std::span<std::byte> to, const T& value) {
  copy_out(to.data(), to.size(), value);
}

bool has_gid(const device::Port& port, uint64_t index) {
  return index < port.gids.size() && !port.gids[index].is_zero();
}

ib_uverbs_gid_entry entry_of(const device::Port& port, uint32_t index) {
  ib_uverbs_gid_entry entry{
      .gid_index = index,
      .port_num = kPortNumber,
      .gid_type = IB_UVERBS_GID_TYPE_ROCE_V2,
      .netdev_ifindex = static_cast<uint32_t>(port.gid_interfaces.at(index).get())};
  std::memcpy(entry.gid, port.gids[index].bytes.data(), sizeof entry.gid);
  return entry;
}

// False if the entry is empty.
bool query_entry(const device::Port& port, const Command& command) {
  const auto index = command.input<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
  check_flags("flags", command.input<uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS), 0);
  check_range("the port", command.input<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT), kPortNumber,
              kPortNumber);
  check_range("the GID index", index, 0, port.gid_slots() - 1);
  if (!has_gid(port, index)) return false;
  fill(command.output(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY),
       entry_of(port, static_cast<uint32_t>(index)));
  return true;
}

void query_table(const device::Port& port, const Command& command) {
  const auto size = command.input<uint64_t>(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
  check_flags("flags", command.input<uint32_t>(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS), 0);
  std::span<std::byte> room = command.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
  uint64_t count = 0;
  for (uint32_t index = 0; index < port.gids.size(); ++index) {
    if (!has_gid(port, index)) continue;
    if (size == 0 || size > room.size()) fail(EINVAL, "there are more than {} GIDs", count);
    fill(room.first(size), entry_of(port, index));
    room = room.subspan(size);
    ++count;
  }
  fill(command.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES), count);
}

}  // namespace

int answer_gid_query(Context& context, ib_uverbs_ioctl_hdr& command) noexcept {
  const bool is_for_table = command.method_id == UVERBS_METHOD_QUERY_GID_TABLE;
  // The child of a fork has no device, but it has sysfs.
  if (command.object_id != UVERBS_OBJECT_DEVICE || context.driver.inherited() ||
      (!is_for_table && command.method_id != UVERBS_METHOD_QUERY_GID_ENTRY)) {
    return ENOTTY;
  }
  bool is_empty = false;
  const int error = verb(is_for_table ? "ibv_query_gid_table" : "ibv_query_gid", [&] {
    const device::Port port = context.nic().ports().at(context.port);
    if (is_for_table) return query_table(port, Command(command));
    is_empty = !query_entry(port, Command(command));
  });
  return is_empty ? ENODATA : error;
}

}  // namespace uroce::provider
