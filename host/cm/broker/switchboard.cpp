#include "host/cm/broker/switchboard.h"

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
}

void Switchboard::receive(const Path& path, const Mad& mad) {
  take(0, path, mad);
  drain();
}

void Switchboard::advance(Nanos now) {
  manager_.advance(now);
  drain();
}

void Switchboard::take(uint32_t sender, const Path& path, const Mad& mad) {
  links_.received(sender, manager_.receive(path, mad), path, mad);
}

// This ends: a REQ or a REP draws at most one answer, and so on down to a DREP or a REJ.
void Switchboard::drain() {
  for (; !outgoing_.empty(); outgoing_.pop_front()) {
    const auto& [session, path, mad] = outgoing_.front();
    links_.sent(session, path, mad);
    if (!path.is_on_wire()) take(session, {.local = path.remote, .remote = path.local}, mad);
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
  return Owner{listener->session, session.next_passive_id++ | kFirstPassiveId};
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
