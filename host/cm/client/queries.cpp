#include <endian.h>
#include <infiniband/ib.h>

#include <cerrno>

#include "common/error.h"
#include "host/cm/client/id.h"

namespace uroce::cm {
namespace {

// librdmacm then finds the device by its GUID alone.
constexpr uint32_t kNoDeviceIndex = UINT32_MAX;
constexpr uint8_t kExactly = 2;  // a path record's selector

bool has_route(const Id& id) { return id.phase >= Phase::kRouteResolved; }

uint8_t ack_timeout(const Id& id) { return id.chosen_ack_timeout.value_or(id.terms.ack_timeout); }

uint8_t packet_lifetime(const Id& id) { return ack_timeout(id) > 0 ? ack_timeout(id) - 1 : 0; }

__be64 service_id(const Id& id, const Endpoint& endpoint) {
  return std::bit_cast<__be64>(ServiceId(id.space, endpoint.port));
}

void copy_gid(void* to, const Gid& gid) { std::memcpy(to, gid.bytes.data(), gid.bytes.size()); }

ucma_abi_query_addr_resp describe_device(const Id& id) {
  ucma_abi_query_addr_resp reply{};
  reply.ibdev_index = kNoDeviceIndex;
  if (id.has_device()) {
    reply.node_guid = htobe64(id.device.guid.get());
    reply.port_num = kPortNumber;
    reply.pkey = htobe16(kDefaultPkey);
  }
  return reply;
}

uint16_t store_gid(const Gid& gid, __be64 service, sockaddr_storage& to) {
  sockaddr_ib address{.sib_family = AF_IB, .sib_pkey = htobe16(kDefaultPkey), .sib_sid = service};
  copy_gid(&address.sib_addr, gid);
  std::memcpy(&to, &address, sizeof address);
  return sizeof address;
}

ib_uverbs_qp_attr attributes_for_init(const Id& id) {
  ib_uverbs_qp_attr attr{};
  attr.qp_attr_mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attr.port_num = kPortNumber;
  if (id.is_datagram()) {
    attr.qp_attr_mask |= IBV_QP_QKEY;
    attr.qkey = RDMA_UDP_QKEY;
    return attr;
  }
  attr.qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
  if (id.phase >= Phase::kConnecting) attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (id.terms.responder_resources > 0) {
    attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  return attr;
}

ib_uverbs_qp_attr attributes_for_rtr(const Id& id) {
  ib_uverbs_qp_attr attr{};
  attr.qp_attr_mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  attr.ah_attr = describe_address_handle(id, id.path.remote);
  attr.path_mtu = id.terms.mtu;
  attr.dest_qp_num = id.terms.remote_qpn;
  attr.rq_psn = id.terms.receive_psn;
  if (id.qp_type == IBV_QPT_RC || id.qp_type == IBV_QPT_XRC_RECV) {
    attr.qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attr.max_dest_rd_atomic = id.terms.responder_resources;
  }
  return attr;
}

ib_uverbs_qp_attr attributes_for_rts(const Id& id) {
  ib_uverbs_qp_attr attr{};
  attr.qp_attr_mask = IBV_QP_SQ_PSN;
  attr.sq_psn = id.terms.send_psn;
  if (id.qp_type == IBV_QPT_UC) return attr;
  attr.qp_attr_mask |= IBV_QP_TIMEOUT;
  attr.timeout = ack_timeout(id);
  if (id.qp_type == IBV_QPT_XRC_RECV) return attr;
  attr.qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  attr.retry_cnt = id.terms.retry_count;
  attr.rnr_retry = id.terms.rnr_retry_count;
  attr.max_rd_atomic = id.terms.initiator_depth;
  return attr;
}

ib_uverbs_qp_attr attributes_for(const Id& id, uint32_t state) {
  if (!id.has_device()) fail(EINVAL, "the id is on no device yet: bind it or resolve an address");
  if (id.is_datagram() || state == IBV_QPS_INIT) return attributes_for_init(id);
  if (state != IBV_QPS_RTR && state != IBV_QPS_RTS) {
    fail(EINVAL, "the CM has attributes only for INIT, RTR and RTS");
  }
  if (id.phase == Phase::kEnded) fail(EINVAL, "the connection has ended");
  if (id.phase < Phase::kRequested) fail(EINVAL, "the peer's QP is not known yet");
  return state == IBV_QPS_RTR ? attributes_for_rtr(id) : attributes_for_rts(id);
}

}  // namespace

Binding Id::binding() const {
  return {source.address, Le32(source.scope != 0 ? source.scope : destination.scope),
          Le16(space),    Le16(source.port),
          uint8_t{reuse}, uint8_t{ipv6_only}};
}

ucma_abi_query_addr_resp describe_addresses(const Id& id) {
  ucma_abi_query_addr_resp reply = describe_device(id);
  reply.src_size = id.source.store(&reply.src_addr);
  reply.dst_size = id.destination.store(&reply.dst_addr);
  return reply;
}

ucma_abi_query_addr_resp describe_gids(const Id& id) {
  ucma_abi_query_addr_resp reply = describe_device(id);
  reply.src_size = store_gid(id.device.gid, service_id(id, id.source), reply.src_addr);
  reply.dst_size = store_gid(id.path.remote, service_id(id, id.destination), reply.dst_addr);
  return reply;
}

ucma_abi_query_route_resp describe_route(const Id& id) {
  const ucma_abi_query_addr_resp device = describe_device(id);
  ucma_abi_query_route_resp reply{.node_guid = device.node_guid,
                                  .num_paths = has_route(id) ? 1U : 0U,
                                  .port_num = device.port_num,
                                  .ibdev_index = device.ibdev_index};
  id.source.store(&reply.src_addr);
  id.destination.store(&reply.dst_addr);
  reply.ib_route[0] = {.flow_label = htobe32(id.terms.flow_label),
                       .reversible = 1,
                       .mtu = id.terms.mtu,
                       .pkey = device.pkey,
                       .hop_limit = id.terms.hop_limit,
                       .traffic_class = id.terms.traffic_class,
                       .numb_path = 1,
                       .mtu_selector = kExactly,
                       .packet_life_time_selector = kExactly,
                       .packet_life_time = packet_lifetime(id)};
  copy_gid(reply.ib_route[0].sgid, id.device.gid);
  copy_gid(reply.ib_route[0].dgid, id.path.remote);
  return reply;
}

std::optional<ibv_path_data> describe_path(const Id& id) {
  if (!has_route(id)) return std::nullopt;
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  ibv_path_record& path = data.path;
  path.service_id = service_id(id, id.destination);
  copy_gid(&path.sgid, id.device.gid);
  copy_gid(&path.dgid, id.path.remote);
  path.flowlabel_hoplimit = htobe32(id.terms.flow_label << 8 | id.terms.hop_limit);
  path.tclass = id.terms.traffic_class;
  path.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1;
  path.pkey = htobe16(kDefaultPkey);
  path.mtu = kExactly << 6 | id.terms.mtu;
  path.packetlifetime = kExactly << 6 | packet_lifetime(id);
  return data;
}

ib_uverbs_ah_attr describe_address_handle(const Id& id, const Gid& destination) {
  ib_uverbs_ah_attr attr{.grh = {.flow_label = id.terms.flow_label,
                                 .sgid_index = static_cast<uint8_t>(id.device.gid_index.get()),
                                 .hop_limit = id.terms.hop_limit,
                                 .traffic_class = id.terms.traffic_class},
                         .is_global = 1,
                         .port_num = kPortNumber};
  copy_gid(attr.grh.dgid, destination);
  return attr;
}

ib_uverbs_qp_attr describe_qp(const Id& id, uint32_t state) {
  ib_uverbs_qp_attr attr = attributes_for(id, state);
  attr.qp_attr_mask |= IBV_QP_STATE;
  attr.qp_state = state;
  return attr;
}

}  // namespace uroce::cm
