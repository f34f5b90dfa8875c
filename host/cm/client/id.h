// One rdma_cm_id, and all that can be said of it without asking the broker.
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>

#include <optional>
#include <set>
#include <vector>

#include "host/cm/client/endpoint.h"
#include "host/cm/protocol.h"

namespace uroce::cm {

// Where a request stays until its event is read.
constexpr int kNoChannel = -1;
constexpr uint8_t kPortNumber = 1;
// The QP's, as an exponent: 0.54 s, which is what Linux gives RoCE.
constexpr uint8_t kAckTimeout = 17;
constexpr uint8_t kLongestAckTimeout = 31;

enum class Phase : uint8_t {
  kIdle,
  kBinding,  // waits for the broker, as do the next and kResolving
  kStartingToListen,
  kBound,
  kListening,
  kResolving,
  kAddressResolved,
  kRouteResolved,
  // From here on the broker has, or had, a connection for it.
  kConnecting,
  kRequested,
  kResponded,
  kAccepted,
  kEstablished,
  kEnded,
};

// What the two ends agree for their QPs, from this end's point of view.
struct Terms {
  uint32_t remote_qpn = 0;
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;
  uint8_t mtu = 0;  // an ibv_mtu
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint8_t ack_timeout = kAckTimeout;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = kHopLimit;
  uint32_t flow_label = 0;
};

struct Id {
  uint32_t handle = 0;
  uint64_t uid = 0;  // librdmacm's name for it; 0 on a request that it has not accepted
  int channel = kNoChannel;
  uint16_t space = 0;
  ibv_qp_type qp_type{};
  Phase phase = Phase::kIdle;
  int error = 0;  // from the broker, for the call that waits

  Endpoint source;
  Endpoint destination;
  bool reuse = false;
  bool ipv6_only = false;
  bool has_chosen_port = false;  // others may be waiting for that one
  bool holds_port = false;
  Device device;
  Path path;
  Terms terms;
  std::optional<uint8_t> chosen_ack_timeout;

  uint32_t backlog = 0;  // how many more requests may wait in the channel
  std::set<uint64_t> queued_events;
  uint32_t reported_events = 0;

  // For the next broker: where the connection last stood, and what was asked of it.
  Checkpoint checkpoint;
  std::vector<Record> commands;

  bool is_datagram() const { return qp_type == IBV_QPT_UD; }
  bool has_device() const { return device.guid.get() != 0; }
  Binding binding() const;
  void use(const Device& chosen);
};

inline uint8_t mtu_of(const Device& device) {
  return static_cast<uint8_t>(std::bit_width(device.mtu.get() / 256));
}

// The replies to librdmacm's queries, in queries.cpp.
ucma_abi_query_addr_resp describe_addresses(const Id& id);
ucma_abi_query_addr_resp describe_gids(const Id& id);
ucma_abi_query_route_resp describe_route(const Id& id);
std::optional<ibv_path_data> describe_path(const Id& id);
ib_uverbs_ah_attr describe_address_handle(const Id& id, const Gid& destination);
// The attributes that take the id's QP to `state`. Throws if they are not known yet.
ib_uverbs_qp_attr describe_qp(const Id& id, uint32_t state);

// The handshake's messages, in handshake.cpp. Writing or reading one updates the id's terms.
Mad write_request(Id& id, const ucma_abi_conn_param& param, uint32_t proposed_comm_id);
Mad write_acceptance(Id& id, const ucma_abi_conn_param& param);
Mad write_rejection(const Id& id, const ucma_abi_reject& command);
// The answer to a request that a listener's QPs cannot serve on `device`.
std::optional<Mad> write_objection(const Id& listener, const Device& device, const Mad& request);
// The request again, if the peer has turned it down only for its MTU.
std::optional<Mad> write_smaller_request(Id& id, const Mad& request, const Mad& rejection);
void read_request(Id& id, const Mad& request, ucma_abi_event_resp& event);
void read_reply(Id& id, const Mad& reply, ucma_abi_event_resp& event);
void read_rejection(const Mad& rejection, ucma_abi_event_resp& event);

}  // namespace uroce::cm
