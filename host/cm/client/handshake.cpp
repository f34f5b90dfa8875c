// Between librdmacm's connection parameters and the MADs that carry them.
#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "host/cm/client/id.h"

namespace uroce::cm {
namespace {

// With no subnet manager, RoCE's LIDs are the permissive one.
constexpr uint16_t kPermissiveLid = 0xffff;
constexpr int kFlowLabelShift = 12;
constexpr int kMtuShift = 60;
constexpr uint8_t kFailoverUnsupported = 1;

template <typename Param, size_t Size>
void put_private_data(const Param& param, std::array<uint8_t, Size>& to) {
  if (param.private_data_len > Size) {
    fail(EINVAL, "{} bytes of private data do not fit in this message's {}", param.private_data_len,
         Size);
  }
  std::copy_n(param.private_data, param.private_data_len, to.begin());
}

// The wire does not say how much of it the sender filled.
template <typename Param, size_t Size>
void get_private_data(const std::array<uint8_t, Size>& from, Param& param) {
  std::copy(from.begin(), from.end(), param.private_data);
  param.private_data_len = Size;
}

// The kind of QP that the receiver of a request needs.
ibv_qp_type passive_type(const Mad& request) {
  if (request.is<SidrReq>()) return IBV_QPT_UD;
  switch (Transport{Req::TransportType::get(request.as<Req>())}) {
    case Transport::kRc: return IBV_QPT_RC;
    case Transport::kUc: return IBV_QPT_UC;
    default: return IBV_QPT_XRC_RECV;
  }
}

Transport transport_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return Transport::kRc;
    case IBV_QPT_UC: return Transport::kUc;
    case IBV_QPT_XRC_SEND: return Transport::kExtended;
    default: fail(EINVAL, "only an RC, UC, UD or XRC send QP can connect");
  }
}

PathFields write_path(const Id& id) {
  PathFields path{.local_lid = Be16(kPermissiveLid),
                  .remote_lid = Be16(kPermissiveLid),
                  .local_gid = id.path.local,
                  .remote_gid = id.path.remote,
                  .flow_label_and_rate = Be32(id.terms.flow_label << kFlowLabelShift),
                  .traffic_class = id.terms.traffic_class,
                  .hop_limit = id.terms.hop_limit};
  PathFields::AckTimeout::set(path, id.chosen_ack_timeout.value_or(id.terms.ack_timeout));
  return path;
}

Req write_req(Id& id, const ucma_abi_conn_param& param) {
  Req req{.guid = Be64(id.device.guid.get()),
          .initiator_depth = param.initiator_depth,
          .pkey = Be16(kDefaultPkey),
          .primary = write_path(id)};
  req.qpn.set(param.qp_num);
  req.starting_psn.set(id.terms.receive_psn);
  Req::TransportType::set(req, static_cast<unsigned>(transport_of(id.qp_type)));
  Req::FlowControl::set(req, param.flow_control);
  Req::Mtu::set(req, id.terms.mtu);
  Req::RetryCount::set(req, param.retry_count);
  if (id.qp_type == IBV_QPT_XRC_SEND) {
    Req::ExtendedType::set(req, kExtendedXrc);
  } else {
    req.responder_resources = param.responder_resources;
    Req::RnrRetryCount::set(req, param.rnr_retry_count);
    Req::Srq::set(req, param.srq);
  }
  put_private_data(param, req.private_data);
  id.terms.responder_resources = req.responder_resources;
  id.terms.retry_count = Req::RetryCount::get(req);
  return req;
}

// One end's responder resources are the other's initiator depth.
template <typename Message>
void read_offer(Id& id, const Message& message, uint32_t qpn, ucma_abi_conn_param& param) {
  param.qp_num = id.terms.remote_qpn = qpn;
  param.responder_resources = id.terms.responder_resources = message.initiator_depth;
  param.initiator_depth = id.terms.initiator_depth = message.responder_resources;
  param.rnr_retry_count = id.terms.rnr_retry_count = Message::RnrRetryCount::get(message);
  param.flow_control = Message::FlowControl::get(message);
  param.srq = Message::Srq::get(message);
  id.terms.send_psn = message.starting_psn.get();
  get_private_data(message.private_data, param);
}

void read_sidr_reply(const Id& id, const SidrRep& reply, ucma_abi_event_resp& event) {
  get_private_data(reply.private_data, event.param.ud);
  if (reply.status != SidrStatus::kSuccess) {
    event.event = RDMA_CM_EVENT_UNREACHABLE;
    event.status = static_cast<uint32_t>(reply.status);
    return;
  }
  event.event = RDMA_CM_EVENT_ESTABLISHED;
  event.param.ud.qp_num = reply.qpn.get();
  event.param.ud.qkey = reply.qkey.get();
  event.param.ud.ah_attr = describe_address_handle(id, id.path.remote);
}

}  // namespace

Mad write_request(Id& id, const ucma_abi_conn_param& param, uint32_t proposed_comm_id) {
  const ServiceId service(id.space, id.destination.port);
  const IpHeader ip(id.source.address, id.source.port, id.destination.address);
  if (id.is_datagram()) {
    SidrReq request{Be32(proposed_comm_id), Be16(kDefaultPkey), Be16(0), service, ip};
    put_private_data(param, request.private_data);
    return Mad(request);
  }
  Req req = write_req(id, param);
  req.local_id.set(proposed_comm_id);
  req.service = service;
  req.ip = ip;
  return Mad(req);
}

Mad write_acceptance(Id& id, const ucma_abi_conn_param& param) {
  if (id.is_datagram()) {
    SidrRep reply{.status = SidrStatus::kSuccess, .qkey = Be32(RDMA_UDP_QKEY)};
    reply.qpn.set(param.qp_num);
    put_private_data(param, reply.private_data);
    return Mad(reply);
  }
  Rep rep{.responder_resources = param.responder_resources, .guid = Be64(id.device.guid.get())};
  rep.starting_psn.set(id.terms.receive_psn);
  Rep::Failover::set(rep, kFailoverUnsupported);
  Rep::RnrRetryCount::set(rep, param.rnr_retry_count);
  if (id.qp_type == IBV_QPT_XRC_RECV) {
    rep.eecn.set(param.qp_num);
    Rep::Srq::set(rep, 1);
  } else {
    rep.qpn.set(param.qp_num);
    rep.initiator_depth = param.initiator_depth;
    Rep::FlowControl::set(rep, param.flow_control);
    Rep::Srq::set(rep, param.srq);
  }
  put_private_data(param, rep.private_data);
  id.terms.responder_resources = rep.responder_resources;
  id.terms.initiator_depth = rep.initiator_depth;
  return Mad(rep);
}

Mad write_rejection(const Id& id, const ucma_abi_reject& command) {
  const Reason reason = command.reason == 0 ? Reason::kConsumer : Reason{command.reason};
  if (reason != Reason::kConsumer && reason != Reason::kVendorOption) {
    fail(EINVAL, "a program cannot reject for reason {}", command.reason);
  }
  if (id.is_datagram()) {
    SidrRep reply{.status = SidrStatus::kRejected};
    put_private_data(command, reply.private_data);
    return Mad(reply);
  }
  auto rej = make_rej(reason);
  put_private_data(command, rej.private_data);
  return Mad(rej);
}

std::optional<Mad> write_objection(const Id& listener, const Device& device, const Mad& request) {
  if (listener.qp_type != passive_type(request)) {
    return request.is<Req>() ? Mad(make_rej(Reason::kInvalidTransport))
                             : Mad(SidrRep{.status = SidrStatus::kUnsupported});
  }
  if (!request.is<Req>() || Req::Mtu::get(request.as<Req>()) <= mtu_of(device)) return std::nullopt;
  Rej rej = make_rej(Reason::kInvalidMtu);
  rej.information.set(uint64_t{mtu_of(device)} << kMtuShift);
  Rej::InformationLength::set(rej, 1);
  return Mad(rej);
}

std::optional<Mad> write_smaller_request(Id& id, const Mad& request, const Mad& rejection) {
  const auto rej = rejection.as<Rej>();
  const auto mtu = static_cast<uint8_t>(rej.information.get() >> kMtuShift);
  if (Reason{rej.reason.get()} != Reason::kInvalidMtu || mtu < IBV_MTU_256 || mtu >= id.terms.mtu) {
    return std::nullopt;
  }
  auto req = request.as<Req>();
  req.local_id.set(req.local_id.get() + 1);
  Req::Mtu::set(req, id.terms.mtu = mtu);
  return Mad(req);
}

void read_request(Id& id, const Mad& request, ucma_abi_event_resp& event) {
  const IpHeader ip = request.ip();
  id.source = Endpoint::of(ip.destination(), request.service().port());
  id.destination = Endpoint::of(ip.source(), ip.source_port());
  if (id.source.address.bytes[0] == 0xfe) {
    id.source.scope = id.destination.scope = id.path.ifindex.get();  // link-local
  }
  if (request.is<SidrReq>()) {
    return get_private_data(request.as<SidrReq>().private_data, event.param.ud);
  }
  const auto req = request.as<Req>();
  read_offer(id, req, req.qpn.get(), event.param.conn);
  event.param.conn.retry_count = id.terms.retry_count = Req::RetryCount::get(req);
  id.terms.mtu = Req::Mtu::get(req);
  id.terms.ack_timeout = PathFields::AckTimeout::get(req.primary);
  id.terms.traffic_class = req.primary.traffic_class;
  id.terms.flow_label = req.primary.flow_label_and_rate.get() >> kFlowLabelShift;
}

void read_reply(Id& id, const Mad& reply, ucma_abi_event_resp& event) {
  if (reply.is<SidrRep>()) return read_sidr_reply(id, reply.as<SidrRep>(), event);
  const auto rep = reply.as<Rep>();
  event.event = RDMA_CM_EVENT_CONNECT_RESPONSE;
  read_offer(id, rep, rep.qp_number(), event.param.conn);
}

void read_rejection(const Mad& rejection, ucma_abi_event_resp& event) {
  const auto rej = rejection.as<Rej>();
  event.event = RDMA_CM_EVENT_REJECTED;
  event.status = rej.reason.get();
  get_private_data(rej.private_data, event.param.conn);
}

}  // namespace uroce::cm
