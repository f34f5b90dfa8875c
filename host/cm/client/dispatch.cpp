// Which of the client's functions answers which command.
#include "host/cm/client/abi.h"
#include "host/cm/client/client.h"

namespace uroce::cm {
namespace {

using JoinReply = ReplyTo<ucma_abi_create_id_resp>;

void query(const Id& id, const ucma_abi_query& command) {
  if (command.option == UCMA_QUERY_ADDR || command.option == UCMA_QUERY_GID) {
    const auto describe = command.option == UCMA_QUERY_ADDR ? describe_addresses : describe_gids;
    return ReplyTo<ucma_abi_query_addr_resp>(command).write(describe(id));
  }
  if (command.option != UCMA_QUERY_PATH) fail(ENOSYS, "there is no query {}", command.option);
  constexpr size_t kHeader = sizeof(ucma_abi_query_path_resp);
  const auto path = describe_path(id);
  ReplyTo<ucma_abi_query_path_resp>(command).write({.num_paths = path ? 1U : 0U});
  if (path && command.out >= kHeader + sizeof *path) {
    std::memcpy(user_pointer(command.response + kHeader), &*path, sizeof *path);
  }
}

}  // namespace

uint32_t Client::code_of(std::span<const std::byte> command) {
  return read_command<ucma_abi_cmd_hdr>(command).cmd;
}

bool Client::would_empty(int channel, std::span<const std::byte> command) {
  return events_.are_all_of(find(channel, read_command<ucma_abi_destroy_id>(command).id));
}

bool Client::execute(int channel, std::span<const std::byte> command) {
  const auto header = read_command<ucma_abi_cmd_hdr>(command);
  if (sizeof header + header.in > command.size()) fail(EINVAL, "the command is cut short");
  const auto bytes = command.first(sizeof header + header.in);
  switch (header.cmd) {
    case UCMA_CMD_GET_EVENT: return get_event(channel, read_command<ucma_abi_get_event>(bytes));
    case UCMA_CMD_CREATE_ID: create(channel, read_command<ucma_abi_create_id>(bytes)); break;
    case UCMA_CMD_DESTROY_ID: destroy(channel, read_command<ucma_abi_destroy_id>(bytes)); break;
    case UCMA_CMD_MIGRATE_ID: migrate(channel, read_command<ucma_abi_migrate_id>(bytes)); break;
    case UCMA_CMD_LEAVE_MCAST: leave(channel, read_command<ucma_abi_destroy_id>(bytes)); break;
    default: dispatch(channel, header.cmd, bytes);
  }
  return true;
}

void Client::dispatch(int channel, uint32_t code, std::span<const std::byte> bytes) {
// `statement` sees the command as `c`, and the id that it names as `id`.
#define UROCE_ON(name, type, statement)                  \
  case UCMA_CMD_##name: {                                \
    const auto c = read_command<ucma_abi_##type>(bytes); \
    Id& id = find(channel, c.id);                        \
    return statement;                                    \
  }
  switch (code) {
    UROCE_ON(BIND, bind, bind(id, c));
    UROCE_ON(BIND_IP, bind_ip, bind(id, Endpoint::parse(c.addr)));
    UROCE_ON(LISTEN, listen, listen(id, c.backlog));
    UROCE_ON(RESOLVE_ADDR, resolve_addr,
             resolve_address(id, Endpoint::parse(c.src_addr, c.src_size),
                             Endpoint::parse(c.dst_addr, c.dst_size)));
    UROCE_ON(RESOLVE_IP, resolve_ip,
             resolve_address(id, Endpoint::parse(c.src_addr), Endpoint::parse(c.dst_addr)));
    UROCE_ON(RESOLVE_ROUTE, resolve_route, resolve_route(id));
    UROCE_ON(SET_OPTION, set_option, set_option(id, c));
    UROCE_ON(QUERY, query, query(id, c));
    UROCE_ON(QUERY_ROUTE, query, ReplyTo<ucma_abi_query_route_resp>(c).write(describe_route(id)));
    UROCE_ON(INIT_QP_ATTR, init_qp_attr,
             ReplyTo<ib_uverbs_qp_attr>(c).write(describe_qp(id, c.qp_state)));
    UROCE_ON(CONNECT, connect, connect(id, c.conn_param));
    UROCE_ON(ACCEPT, accept, accept(id, c));
    UROCE_ON(REJECT, reject, reject(id, c));
    UROCE_ON(NOTIFY, notify, notify(id, c.event));
    UROCE_ON(DISCONNECT, disconnect, disconnect(id));
    UROCE_ON(JOIN_MCAST, join_mcast,
             JoinReply(c).write({join(id, Endpoint::parse(c.addr, c.addr_size), c.uid)}));
    UROCE_ON(JOIN_IP_MCAST, join_ip_mcast,
             JoinReply(c).write({join(id, Endpoint::parse(c.addr), c.uid)}));
    default: fail(EOPNOTSUPP, "there is no command {}", code);
  }
#undef UROCE_ON
}

}  // namespace uroce::cm
