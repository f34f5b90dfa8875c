// Making and ending connections. No command waits for the broker: the outcome is an event.
#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "host/cm/client/client.h"

namespace uroce::cm {

void Client::instruct(Id& id, Kind kind, const Mad& mad) {
  Record command(kind, id.handle);
  command.connection.path = id.path;
  command.mad = mad;
  host_.send(command);
  const auto is_like = [&](const Record& earlier) { return earlier.what() == kind; };
  if (const auto earlier = std::find_if(id.commands.begin(), id.commands.end(), is_like);
      earlier != id.commands.end()) {
    *earlier = command;
  } else {
    id.commands.push_back(command);
  }
}

void Client::connect(Id& id, const ucma_abi_conn_param& param) {
  if (id.phase != Phase::kRouteResolved) fail(EINVAL, "resolve the route, then connect once");
  if (param.valid == 0) fail(EINVAL, "the connection has no parameters");
  // The identifier is ours to propose, so that a request repeated to a new broker is a duplicate.
  instruct(id, Kind::kConnect, write_request(id, param, static_cast<uint32_t>(random_())));
  id.phase = Phase::kConnecting;
}

void Client::accept(Id& id, const ucma_abi_accept& command) {
  const bool is_passive = command.conn_param.valid != 0;
  if (id.phase != (is_passive ? Phase::kRequested : Phase::kResponded)) {
    fail(EINVAL, "nothing waits to be accepted; the peer may have given up");
  }
  if (!is_passive) {
    instruct(id, Kind::kEstablish);
    id.phase = Phase::kEstablished;
    id.checkpoint.state = State::kEstablished;
    return;
  }
  instruct(id, Kind::kAnswer, write_acceptance(id, command.conn_param));
  id.uid = command.uid;
  id.phase = id.is_datagram() ? Phase::kEnded : Phase::kAccepted;
}

void Client::reject(Id& id, const ucma_abi_reject& command) {
  if (id.phase < Phase::kRequested || id.phase > Phase::kAccepted) {
    fail(EINVAL, "nothing waits to be rejected; the peer may have given up");
  }
  instruct(id, Kind::kAnswer, write_rejection(id, command));
  id.phase = Phase::kEnded;
}

void Client::notify(Id& id, uint32_t event) {
  if (event != IBV_EVENT_COMM_EST) fail(EINVAL, "the CM acts only on IBV_EVENT_COMM_EST");
  if (id.phase == Phase::kEstablished) fail(EISCONN, "the connection is already established");
  if (id.phase != Phase::kAccepted) fail(EINVAL, "the id has not accepted a request");
  instruct(id, Kind::kEstablish);
}

void Client::disconnect(Id& id) {
  if (id.phase < Phase::kConnecting) fail(EINVAL, "the id was never connected");
  if (id.phase >= Phase::kAccepted) instruct(id, Kind::kDisconnect);
}

void Client::on_request(const Record& record) {
  const uint32_t handle = record.id.get();
  next_passive_id_ = handle + 1;
  Id* listener = find(record.value.get());
  if (listener == nullptr || listener->phase != Phase::kListening) {
    return host_.send({Kind::kRelease, handle});
  }
  if (const auto objection = write_objection(*listener, record.device, record.mad)) {
    Record answer(Kind::kAnswer, handle);
    answer.mad = *objection;
    host_.send(answer);
    return host_.send({Kind::kRelease, handle});
  }
  if (listener->backlog == 0 || ids_.size() >= kMaxIds || ids_.contains(handle)) {
    return host_.send({Kind::kPostpone, handle});
  }
  --listener->backlog;
  Id& id = make_id(handle, kNoChannel, listener->space, listener->qp_type);
  id.phase = Phase::kRequested;
  id.checkpoint = record.connection;
  id.path = record.connection.path;
  id.use(record.device);
  Event event{{.uid = listener->uid, .id = handle, .event = RDMA_CM_EVENT_CONNECT_REQUEST}};
  read_request(id, record.mad, event.body);
  events_.post(*listener, event);
}

// Two devices of one host may differ in MTU, as may the two ends of a route.
bool Client::retry_with_smaller_mtu(Id& id, const Mad& rejection) {
  if (id.phase != Phase::kConnecting) return false;
  const auto request = write_smaller_request(id, id.commands.front().mad, rejection);
  if (!request) return false;
  host_.send({Kind::kPostpone, id.handle});
  instruct(id, Kind::kConnect, *request);
  return true;
}

void Client::on_notice(Id& id, const Record& record) {
  if (record.notice == Notice::kRejected && retry_with_smaller_mtu(id, record.mad)) return;
  const Phase before = id.phase;
  id.checkpoint = record.connection;
  id.phase = Phase::kEnded;
  ucma_abi_event_resp event{};
  switch (record.notice) {
    case Notice::kReply:
      if (!id.is_datagram()) id.phase = Phase::kResponded;
      read_reply(id, record.mad, event);
      return post(id, event);
    case Notice::kEstablished:
      if (before == Phase::kAccepted) id.phase = Phase::kEstablished;
      return post(id, RDMA_CM_EVENT_ESTABLISHED);
    case Notice::kRejected: read_rejection(record.mad, event); return post(id, event);
    case Notice::kUnreachable: return post(id, RDMA_CM_EVENT_UNREACHABLE, ETIMEDOUT);
    case Notice::kDisconnected: return post(id, RDMA_CM_EVENT_DISCONNECTED);
    case Notice::kDisconnectTimedOut: return post(id, RDMA_CM_EVENT_DISCONNECTED, ETIMEDOUT);
    case Notice::kTimeWaitOver: return post(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    default: return post(id, RDMA_CM_EVENT_CONNECT_ERROR, ENOMEM);
  }
}

}  // namespace uroce::cm
