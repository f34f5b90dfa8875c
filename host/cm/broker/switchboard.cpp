#include "host/cm/broker/switchboard.h"

#include <algorithm>
#include <utility>

namespace uroce::cm {

void Switchboard::set_devices(uint32_t session, std::vector<device::Port> devices) {
  sessions_[session].devices = std::move(devices);
}

void Switchboard::end_session(uint32_t session) {
  ports_.release_session(session);
  manager_.release_session(session);
  sessions_.erase(session);
  drain();
}

void Switchboard::obey(uint32_t session, const Record& record) {
  const Owner owner{session, record.id.get()};
  switch (record.what()) {
    case Kind::kSync: links_.deliver(session, record); break;
    case Kind::kResume:
      sessions_.at(session).next_passive_id = record.value.get();
      manager_.expect_adoptions();
      break;
    case Kind::kBind:
    case Kind::kListen:
    case Kind::kResolve: bind(owner, record); break;
    case Kind::kConnect: manager_.connect(owner, record.connection.path, record.mad); break;
    case Kind::kAnswer: manager_.answer(owner, record.mad); break;
    case Kind::kEstablish: manager_.establish(owner); break;
    case Kind::kDisconnect: manager_.disconnect(owner); break;
    case Kind::kPostpone: manager_.postpone(owner); break;
    case Kind::kRelease:
      ports_.release(owner);
      manager_.release(owner);
      break;
    case Kind::kAdopt: manager_.adopt(owner, record.connection); break;
    default: break;
  }
  drain();
}

void Switchboard::bind(Owner owner, const Record& record) {
  const Resolver resolver(network_, sessions_.at(owner.session).devices);
  const Binding& asked = record.binding;
  const bool resolving = record.what() == Kind::kResolve;
  Resolution found =
      resolving ? resolver.resolve(asked.address, record.connection.path.remote, asked.scope.get())
                : resolver.locate(asked.address, asked.scope.get());

  Record reply(resolving ? Kind::kResolved : Kind::kBound, owner.id);
  reply.binding = asked;
  if (found.error == 0) {
    reply.binding.address = found.source;
    if (!resolving || !ports_.holds(owner)) {
      found.error = ports_.claim(owner, reply.binding, record.what() == Kind::kListen);
    }
  }
  reply.value.set(found.error);
  reply.obstacle = found.obstacle;
  reply.device = found.device;
  reply.connection.path = found.path;
  links_.deliver(owner.session, reply);
  if (record.what() == Kind::kListen && found.error == 0) {
    sessions_.at(owner.session).last_listened_on =
        ServiceId(asked.space.get(), reply.binding.port.get());
    take_early_requests();
  }
}

void Switchboard::receive(const Path& path, const Mad& mad) {
  arrive({0, path, mad});
  drain();
}

void Switchboard::advance(Nanos now) {
  now_ = now;
  manager_.advance(now);
  if (!early_.empty() && early_.front().first <= now) take_early_requests();
  drain();
}

Nanos Switchboard::deadline() const {
  return std::min(manager_.deadline(), early_.empty() ? kNever : early_.front().first);
}

void Switchboard::arrive(const Letter& letter) {
  if (early_.size() < kMaxEarlyRequests && is_early(letter.mad)) {
    early_.emplace_back(now_ + kEarlyRequestGrace, letter);
  } else {
    take(letter);
  }
}

bool Switchboard::is_early(const Mad& mad) const {
  if (!mad.is_request() || ports_.find_listener(mad.service(), mad.ip().destination()))
    return false;
  if (ports_.is_bound(mad.service())) return true;
  return std::any_of(sessions_.begin(), sessions_.end(), [&](const auto& entry) {
    return entry.second.last_listened_on == mad.service();
  });
}

void Switchboard::take_early_requests() {
  for (const auto& [due, letter] : std::exchange(early_, {})) {
    if (due > now_ && is_early(letter.mad)) {
      early_.emplace_back(due, letter);
    } else {
      take(letter);
    }
  }
}

void Switchboard::take(const Letter& letter) {
  links_.received(letter.sender, manager_.receive(letter.path, letter.mad), letter.path,
                  letter.mad);
}

// This ends: a REQ or a REP draws at most one answer, and so on down to a DREP or a REJ.
void Switchboard::drain() {
  for (; !outgoing_.empty(); outgoing_.pop_front()) {
    const auto& [session, path, mad] = outgoing_.front();
    links_.sent(session, path, mad);
    if (!path.is_on_wire()) arrive({session, {.local = path.remote, .remote = path.local}, mad});
  }
}

void Switchboard::transmit(uint32_t session, const Path& path, const Mad& mad) {
  outgoing_.push_back({session, path, mad});
}

std::optional<Owner> Switchboard::find_listener(const Path& path, const Mad& request) {
  const IpHeader ip = request.ip();
  // Or a packet from the wire could name a listener on a loopback address.
  if (!ip.is_valid() || (path.is_on_wire() && ip.destination() != path.local)) return std::nullopt;
  const auto listener = ports_.find_listener(request.service(), ip.destination());
  if (!listener) return std::nullopt;
  Session& session = sessions_.at(listener->session);
  const auto device =
      Resolver(network_, session.devices).find_device(path.local, path.ifindex.get());
  if (!device) return std::nullopt;
  listener_ = listener->id;
  listeners_device_ = *device;
  return Owner{listener->session, kFirstPassiveId + session.next_passive_id++ % kFirstPassiveId};
}

void Switchboard::report(Owner owner, Notice notice, const Checkpoint& connection,
                         const Mad& cause) {
  Record record(Kind::kNotice, owner.id);
  record.notice = notice;
  record.connection = connection;
  record.mad = cause;
  if (notice == Notice::kRequest) {
    record.value.set(listener_);
    record.device = listeners_device_;
  }
  links_.deliver(owner.session, record);
}

}  // namespace uroce::cm
