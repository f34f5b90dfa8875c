// What the manager does with each MAD.
#include <infiniband/verbs.h>

#include <algorithm>

#include "host/cm/broker/manager.h"

namespace uroce::cm {
namespace {

// Every message but the two SIDR ones starts as an RTU does; a REQ has no receiver's identifier.
uint32_t senders_id(const Mad& mad) { return mad.as<Rtu>().local_id.get(); }
uint32_t receivers_id(const Mad& mad) { return mad.as<Rtu>().remote_id.get(); }

// Enough of a connection to answer a MAD that belongs to none.
Checkpoint sender_of(const Path& path, const Mad& mad) {
  return {.path = path,
          .transaction = Le64(mad.transaction()),
          .local_id = Le32(mad.is_request() ? 0 : receivers_id(mad)),
          .remote_id = Le32(senders_id(mad))};
}

std::optional<Reason> find_fault(const Req& req) {
  const Transport transport{Req::TransportType::get(req)};
  if (transport == Transport::kRd ||
      (transport == Transport::kExtended && Req::ExtendedType::get(req) != kExtendedXrc)) {
    return Reason::kInvalidTransport;
  }
  const uint8_t mtu = Req::Mtu::get(req);
  if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096) return Reason::kInvalidMtu;
  return std::nullopt;
}

}  // namespace

uint32_t Manager::receive(const Path& path, const Mad& mad) {
  if (!mad.is_valid()) {
    ++counters_.drop_malformed;
    return 0;
  }
  if (mad.is_request()) {
    const Connection* connection = on_request(path, mad);
    return connection != nullptr ? connection->owner.session : 0;
  }
  Connection* connection = match(path, mad);
  if (connection == nullptr) {
    on_stranger(path, mad);
    return 0;
  }
  switch (mad.attribute()) {
    case Attribute::kMra: on_mra(*connection, mad.as<Mra>()); break;
    case Attribute::kRej: on_rej(*connection, mad); break;
    case Attribute::kRep: on_rep(*connection, mad); break;
    case Attribute::kRtu: on_established(*connection); break;
    case Attribute::kDreq: on_dreq(*connection, mad); break;
    case Attribute::kDrep: on_drep(*connection); break;
    default: on_sidr_rep(*connection, mad);
  }
  return connection->owner.session;
}

Manager::Connection* Manager::match(const Path& path, const Mad& mad) {
  if (mad.is<SidrRep>()) return find(path, mad.as<SidrRep>().request_id.get());
  if (mad.is<Rej>() && receivers_id(mad) == 0) return find(by_remote_id_, path, senders_id(mad));
  Connection* connection = find(path, receivers_id(mad));
  if (connection == nullptr) return nullptr;
  const bool peer_is_new = connection->remote_id.get() == 0 && !mad.is<Dreq>();
  return peer_is_new || connection->remote_id.get() == senders_id(mad) ? connection : nullptr;
}

void Manager::on_stranger(const Path& path, const Mad& mad) {
  ++counters_.drop_no_qp;
  if (now_ < lenient_until_) return;
  if (mad.is<Rep>()) refuse(path, mad, Reason::kInvalidCommId);
  if (mad.is<Dreq>()) host_.transmit(0, path, addressed(sender_of(path, mad), Drep{}));
}

void Manager::refuse(const Path& path, const Mad& mad, Reason reason) {
  if (mad.is<SidrReq>()) {
    const SidrRep reply{.request_id = Be32(senders_id(mad)),
                        .status = SidrStatus::kUnsupported,
                        .service = mad.service()};
    return host_.transmit(0, path, Mad(reply, mad.transaction()));
  }
  auto rej = make_rej(reason);
  Rej::About::set(rej, static_cast<unsigned>(mad.is<Req>() ? Subject::kReq : Subject::kRep));
  host_.transmit(0, path, addressed(sender_of(path, mad), rej));
}

Manager::Connection* Manager::on_request(const Path& path, const Mad& mad) {
  if (Connection* known = find(by_remote_id_, path, senders_id(mad))) {
    on_duplicate(*known, Subject::kReq);
    return known;
  }
  if (mad.is<Req>()) {
    const auto req = mad.as<Req>();
    auto fault = find_fault(req);
    if (!fault && end_stale(path, req.qpn.get())) fault = Reason::kStaleConnection;
    if (fault) {
      refuse(path, mad, *fault);
      return nullptr;
    }
  }
  return admit(path, mad);
}

Manager::Connection* Manager::admit(const Path& path, const Mad& mad) {
  const std::optional<Owner> owner = host_.find_listener(path, mad);
  if (!owner) {
    if (now_ >= lenient_until_) refuse(path, mad, Reason::kInvalidServiceId);
    return nullptr;
  }
  Checkpoint initial = sender_of(path, mad);
  initial.service = mad.service();
  initial.state = State::kSidrReceived;
  if (mad.is<Req>()) {
    const auto req = mad.as<Req>();
    initial.state = State::kReqReceived;
    initial.remote_qpn.set(req.qpn.get());
    initial.peer_timeout = Req::LocalResponseTimeout::get(req);
    initial.peer_retries = Req::MaxCmRetries::get(req);
  }
  const auto pending = pending_.find(owner->session);
  const bool has_room = pending == pending_.end() || pending->second < kMaxPendingRequests;
  Connection* connection = has_room ? create(*owner, initial) : nullptr;
  if (connection == nullptr) {
    ++counters_.drop_no_receive;
    return nullptr;
  }
  index_peer(*connection);
  report(*connection, Notice::kRequest, mad);
  return connection;
}

// A peer that offers a QP which is already connected has lost that connection, perhaps to a reboot.
bool Manager::end_stale(const Path& path, uint32_t remote_qpn) {
  Connection* stale = find(by_remote_qpn_, path, remote_qpn);
  if (stale != nullptr && stale->state == State::kEstablished) send_dreq(*stale);
  return stale != nullptr;
}

void Manager::on_duplicate(Connection& connection, Subject subject) {
  ++counters_.duplicates;
  const Mad& sent = connection.sent;
  const State undecided = subject == Subject::kReq ? State::kReqReceived : State::kRepReceived;
  if (connection.state == undecided) {
    Mra mra{};
    Mra::About::set(mra, static_cast<unsigned>(subject));
    Mra::ServiceTimeout::set(mra, kServiceTimeout);
    send(connection, addressed(connection, mra));
  } else if (connection.state == State::kEstablished && subject == Subject::kRep) {
    send(connection, addressed(connection, Rtu{}));
  } else if (sent.is<Rej>() || sent.is<SidrRep>() ||
             (connection.state == State::kRepSent && subject == Subject::kReq)) {
    send(connection, sent);
  }
}

void Manager::on_mra(Connection& connection, const Mra& mra) {
  const Subject subject{Mra::About::get(mra)};
  if (!(connection.state == State::kReqSent && subject == Subject::kReq) &&
      !(connection.state == State::kRepSent && subject == Subject::kRep)) {
    return;
  }
  const Nanos service = timeout_of(std::min(Mra::ServiceTimeout::get(mra), kServiceTimeout));
  connection.give_up = std::max(connection.give_up, now_ + service + kPatience);
  connection.longest_interval = timeout_of(kLongestInterval);
}

void Manager::on_rej(Connection& connection, const Mad& mad) {
  if (connection.state == State::kDreqSent) return on_drep(connection);
  if (connection.state < State::kReqSent || connection.state > State::kEstablished) return;
  close(connection);
  report(connection, Notice::kRejected, mad);
}

void Manager::on_rep(Connection& connection, const Mad& mad) {
  if (connection.state == State::kClosed && !connection.sent.is<Rej>()) {
    return refuse(connection.path, mad, Reason::kInvalidCommId);
  }
  if (connection.state != State::kReqSent) return on_duplicate(connection, Subject::kRep);
  const uint32_t qpn = mad.as<Rep>().qp_number();
  const bool is_stale = end_stale(connection.path, qpn);
  connection.remote_id.set(senders_id(mad));
  connection.remote_qpn.set(qpn);
  set_state(connection, State::kRepReceived);
  if (is_stale) {
    reject(connection, make_rej(Reason::kStaleConnection));
    return report(connection, Notice::kRejected, connection.sent);
  }
  index_peer(connection);
  report(connection, Notice::kReply, mad);
}

void Manager::on_established(Connection& connection) {
  if (connection.state != State::kRepSent) return;
  set_state(connection, State::kEstablished);
  report(connection, Notice::kEstablished);
}

void Manager::on_dreq(Connection& connection, const Mad& mad) {
  on_established(connection);  // a DREQ stands in for an RTU that was lost
  const State state = connection.state;
  if (state < State::kRepReceived || state == State::kSidrSent || state == State::kSidrReceived) {
    return;
  }
  connection.transaction.set(mad.transaction());
  if (state == State::kTimeWait || state == State::kClosed) {
    ++counters_.duplicates;
    host_.transmit(connection.owner.session, connection.path, addressed(connection, Drep{}));
  } else if (state == State::kDreqSent) {
    send_drep(connection);
    report(connection, Notice::kDisconnected);
  } else if (state != State::kDreqReceived) {
    // The DREP waits for the owner, which may still be draining its queues.
    set_state(connection, State::kDreqReceived);
    report(connection, Notice::kDisconnected);
  }
}

void Manager::on_drep(Connection& connection) {
  if (connection.state != State::kDreqSent) return;
  enter_time_wait(connection);
  report(connection, Notice::kDisconnected);
}

void Manager::on_sidr_rep(Connection& connection, const Mad& mad) {
  if (connection.state != State::kSidrSent) return;
  close(connection);
  report(connection, Notice::kReply, mad);
}

}  // namespace uroce::cm
