// The manager's commands and timers.
#include "host/cm/broker/manager.h"

#include <algorithm>

namespace uroce::cm {
namespace {

// Long enough for two resends by Linux, whose interval is the longest.
constexpr Nanos kLinger = timeout_of(kLongestInterval) * 5 / 2;

Mad stamped(const Checkpoint& connection, const Mad& request) {
  auto req = request.as<Req>();
  req.local_id.set(connection.local_id.get());
  if (request.is<SidrReq>()) return Mad(std::bit_cast<SidrReq>(req), connection.transaction.get());
  Req::RemoteResponseTimeout::set(req, kResponseTimeout);
  Req::LocalResponseTimeout::set(req, kResponseTimeout);
  Req::MaxCmRetries::set(req, kMaxRetries);
  return Mad(req, connection.transaction.get());
}

// The peer may not have told us its identifier, so it finds the connection by ours and our GUID.
Rej withdrawal(const Mad& sent) {
  const Be64 guid = sent.is<Req>() ? sent.as<Req>().guid : sent.as<Rep>().guid;
  auto rej = make_rej(Reason::kTimeout);
  rej.information = guid;
  Rej::InformationLength::set(rej, sizeof guid);
  return rej;
}

Subject subject_of_rej(State state) {
  if (state == State::kReqReceived) return Subject::kReq;
  return state == State::kRepReceived ? Subject::kRep : Subject::kOther;
}

}  // namespace

void Manager::connect(Owner owner, const Path& path, const Mad& request) {
  if (!request.is_request()) return;
  const Checkpoint initial{.path = path,
                           .transaction = Le64(random_()),
                           .local_id = Le32(request.as<Req>().local_id.get()),
                           .state = request.is<Req>() ? State::kReqSent : State::kSidrSent};
  Connection* connection = create(owner, initial);
  if (connection == nullptr) return host_.report(owner, Notice::kNoRoom, {}, {});
  send(*connection, stamped(*connection, request));
  await_answer(*connection, kResponseTimeout, kMaxRetries);
}

void Manager::answer(Owner owner, const Mad& mad) {
  Connection* connection = find(owner);
  if (connection == nullptr) return;
  const State state = connection->state;
  if (mad.is<Rep>() && state == State::kReqReceived) {
    set_state(*connection, State::kRepSent);
    send(*connection, addressed(*connection, mad.as<Rep>()));
    await_answer(*connection, connection->peer_timeout, connection->peer_retries);
  } else if (mad.is<Rej>() && state >= State::kReqReceived && state <= State::kRepReceived) {
    reject(*connection, mad.as<Rej>());
  } else if (mad.is<SidrRep>() && state == State::kSidrReceived) {
    answer_sidr(*connection, mad.as<SidrRep>());
  }
}

void Manager::establish(Owner owner) {
  Connection* connection = find(owner);
  if (connection == nullptr) return;
  if (connection->state == State::kRepReceived) {
    set_state(*connection, State::kEstablished);
    send(*connection, addressed(*connection, Rtu{}));
  } else {
    on_established(*connection);
  }
}

void Manager::disconnect(Owner owner) {
  Connection* connection = find(owner);
  if (connection == nullptr) return;
  if (connection->state == State::kEstablished) {
    send_dreq(*connection);
  } else if (connection->state == State::kDreqReceived) {
    send_drep(*connection);
  }
}

void Manager::release(Owner owner) {
  if (Connection* connection = find(owner)) release(*connection);
}

void Manager::release_session(uint32_t session) {
  auto next = by_owner_.lower_bound({session, 0});
  while (next != by_owner_.end() && next->first.session == session) release(*(next++)->second);
}

void Manager::release(Connection& connection) {
  disown(connection);
  switch (connection.state) {
    case State::kReqSent: return reject(connection, withdrawal(connection.sent));
    case State::kReqReceived:
    case State::kRepSent:
    case State::kRepReceived: return reject(connection, make_rej(Reason::kConsumer));
    case State::kEstablished: return send_dreq(connection);
    case State::kDreqReceived: return send_drep(connection);
    case State::kSidrSent: return erase(connection);
    case State::kSidrReceived: return answer_sidr(connection, {.status = SidrStatus::kRejected});
    default: return;  // a timer ends the others
  }
}

void Manager::postpone(Owner owner) {
  Connection* connection = find(owner);
  if (connection == nullptr) return;
  if (connection->state == State::kReqReceived || connection->state == State::kSidrReceived) {
    ++counters_.drop_no_receive;
    erase(*connection);
  } else {
    release(*connection);
  }
}

void Manager::send(Connection& connection, const Mad& mad) {
  connection.sent = mad;
  host_.transmit(connection.owner.session, connection.path, mad);
}

void Manager::reject(Connection& connection, Rej rej) {
  Rej::About::set(rej, static_cast<unsigned>(subject_of_rej(connection.state)));
  send(connection, addressed(connection, rej));
  close(connection);
}

void Manager::answer_sidr(Connection& connection, SidrRep reply) {
  reply.request_id.set(connection.remote_id.get());
  reply.service = connection.service;
  send(connection, Mad(reply, connection.transaction.get()));
  close(connection);
}

void Manager::send_dreq(Connection& connection) {
  set_state(connection, State::kDreqSent);
  connection.transaction.set(random_());
  Dreq dreq{};
  dreq.remote_qpn.set(connection.remote_qpn.get());
  send(connection, addressed(connection, dreq));
  await_answer(connection, kResponseTimeout, kMaxRetries);
}

void Manager::send_drep(Connection& connection) {
  send(connection, addressed(connection, Drep{}));
  enter_time_wait(connection);
}

void Manager::close(Connection& connection) {
  set_state(connection, State::kClosed);
  set_timer(connection, now_ + kLinger);
}

void Manager::enter_time_wait(Connection& connection) {
  set_state(connection, State::kTimeWait);
  set_timer(connection, now_ + kTimeWait);
}

void Manager::report(Connection& connection, Notice notice, const Mad& cause) {
  if (connection.owned) host_.report(connection.owner, notice, connection, cause);
}

// The peer's terms say how long to keep trying. The first resends come sooner than a slow peer's
// terms would have them, since it answers duplicates.
void Manager::await_answer(Connection& connection, uint8_t timeout, uint8_t retries) {
  connection.interval = timeout_of(kResponseTimeout);
  connection.longest_interval = timeout_of(std::clamp(timeout, kResponseTimeout, kLongestInterval));
  connection.give_up = now_ + connection.longest_interval * (retries + 1);
  schedule_resend(connection);
}

// Requests that were lost in one burst must not come back as one.
void Manager::schedule_resend(Connection& connection) {
  const auto jitter = static_cast<Nanos>(random_() % (connection.interval / 4));
  set_timer(connection, std::min(now_ + connection.interval + jitter, connection.give_up));
  connection.interval = std::min(2 * connection.interval, connection.longest_interval);
}

void Manager::advance(Nanos now) {
  now_ = now;
  while (deadline() <= now) on_timer(connections_.at(timers_.begin()->second));
}

void Manager::on_timer(Connection& connection) {
  if (connection.state == State::kTimeWait || connection.state == State::kClosed) {
    const bool was_connected = connection.state == State::kTimeWait;
    set_state(connection, State::kClosed);
    if (was_connected) report(connection, Notice::kTimeWaitOver);
    erase(connection);
  } else if (now_ >= connection.give_up) {
    give_up(connection);
  } else {
    ++counters_.retries;
    send(connection, connection.sent);
    schedule_resend(connection);
  }
}

void Manager::give_up(Connection& connection) {
  ++counters_.timeouts;
  switch (connection.state) {
    case State::kDreqSent:
      enter_time_wait(connection);
      return report(connection, Notice::kDisconnectTimedOut);
    case State::kReqSent:
    case State::kRepSent: reject(connection, withdrawal(connection.sent)); break;
    default: close(connection);
  }
  report(connection, Notice::kUnreachable);
}

}  // namespace uroce::cm
