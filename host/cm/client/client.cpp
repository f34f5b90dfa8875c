// The life of ids, and their events.
#include "host/cm/client/client.h"

#include "common/numbers.h"
#include "host/cm/client/abi.h"

namespace uroce::cm {
namespace {

ibv_qp_type type_for(const ucma_abi_create_id& command) {
  switch (command.ps) {
    case RDMA_PS_TCP: return IBV_QPT_RC;
    case RDMA_PS_UDP:
    case RDMA_PS_IPOIB: return IBV_QPT_UD;
    case RDMA_PS_IB:
      for (const ibv_qp_type type :
           {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV}) {
        if (type == command.qp_type) return type;
      }
      fail(EINVAL, "the CM does not connect QPs of type {}", command.qp_type);
    default: fail(EINVAL, "there is no port space {:#x}", command.ps);
  }
}

Record adoption(uint32_t handle, const Checkpoint& checkpoint) {
  Record record(Kind::kAdopt, handle);
  record.connection = checkpoint;
  return record;
}

}  // namespace

Client::Client(Host& host, uint64_t seed)
    : host_(host),
      random_(seed),
      events_([&host](int channel, bool has_events) { host.set_readable(channel, has_events); }) {}

Id* Client::find(uint32_t handle) {
  const auto found = ids_.find(handle);
  return found == ids_.end() ? nullptr : &found->second;
}

Id& Client::find(int channel, uint32_t handle) {
  Id* id = find(handle);
  if (id == nullptr) fail(ENOENT, "there is no such id");
  if (id->channel != channel) fail(EINVAL, "the id belongs to another channel");
  return *id;
}

uint32_t Client::next_handle() {
  do {
    last_handle_ = last_handle_ % (kFirstPassiveId - 1) + 1;
  } while (ids_.contains(last_handle_) || groups_.contains(last_handle_));
  return last_handle_;
}

Id& Client::make_id(uint32_t handle, int channel, uint16_t space, ibv_qp_type type) {
  Id& id = ids_[handle];
  id.handle = handle;
  id.channel = channel;
  id.space = space;
  id.qp_type = type;
  id.terms.receive_psn = random_() & kMask24;
  return id;
}

void Client::create(int channel, const ucma_abi_create_id& command) {
  const ReplyTo<ucma_abi_create_id_resp> reply(command);
  const ibv_qp_type type = type_for(command);
  if (ids_.size() >= kMaxIds) fail(ENOMEM, "a process may have {} ids", kMaxIds);
  Id& id = make_id(next_handle(), channel, command.ps, type);
  id.uid = command.uid;
  reply.write({id.handle});
}

void Client::destroy(int channel, const ucma_abi_destroy_id& command) {
  const ReplyTo<ucma_abi_destroy_id_resp> reply(command);
  Id& id = find(channel, command.id);
  reply.write({id.reported_events});
  if (discard(id)) host_.await_broker();
}

bool Client::discard(Id& id) {
  if (id.phase != Phase::kIdle) {
    Record release(Kind::kRelease, id.handle);
    release.connection = id.checkpoint;
    host_.send(release);
  }
  while (!id.queued_events.empty()) {
    const ucma_abi_event_resp event = events_.take(id).body;
    Id* request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST ? find(event.id) : nullptr;
    if (request != nullptr) discard(*request);
  }
  const uint32_t handle = id.handle;
  const bool has_chosen_port = id.has_chosen_port;
  if (id.is_datagram()) {
    std::erase_if(groups_, [&](const auto& entry) { return entry.second.id == handle; });
  }
  ids_.erase(handle);
  return has_chosen_port;
}

void Client::close_channel(int channel) {
  std::vector<uint32_t> handles;
  for (const auto& [handle, id] : ids_) {
    if (id.channel == channel) handles.push_back(handle);
  }
  bool frees_ports = false;
  for (const uint32_t handle : handles) frees_ports |= discard(ids_.at(handle));
  if (frees_ports) host_.await_broker();
}

void Client::migrate(int channel, const ucma_abi_migrate_id& command) {
  const ReplyTo<ucma_abi_migrate_resp> reply(command);
  Id& id = find(static_cast<int>(command.fd), command.id);
  if (id.channel == kNoChannel) fail(EINVAL, "the id is on no channel");
  events_.migrate(id, channel);
  reply.write({id.reported_events});
}

bool Client::get_event(int channel, const ucma_abi_get_event& command) {
  const ReplyTo<ucma_abi_event_resp> reply(command);
  const Event* next = events_.peek(channel);
  if (next == nullptr) return false;
  Id& id = ids_.at(next->counted_on);
  const Event event = events_.take(id);
  ++id.reported_events;
  if (event.group != 0) ++groups_.at(event.group).reported_events;
  if (event.body.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    ++id.backlog;
    ids_.at(event.body.id).channel = channel;
  }
  reply.write(event.body);
  return true;
}

void Client::post(Id& id, ucma_abi_event_resp body) {
  body.uid = id.uid;
  body.id = id.handle;
  // librdmacm could not place an event about a request that it has not accepted.
  if (id.uid != 0) events_.post(id, {body});
}

void Client::post(Id& id, rdma_cm_event_type type, int error) {
  post(id, {.event = type, .status = static_cast<uint32_t>(-error)});
}

void Client::receive(const Record& record) {
  if (record.what() == Kind::kNotice && record.notice == Notice::kRequest) {
    return on_request(record);
  }
  Id* id = find(record.id.get());
  if (id == nullptr) return;
  switch (record.what()) {
    case Kind::kBound: return on_bound(*id, record);
    case Kind::kResolved: return on_resolved(*id, record);
    case Kind::kNotice: return on_notice(*id, record);
    default: return;
  }
}

// Connections go before listeners, so that a repeated request is known for a duplicate.
void Client::restore(std::span<const Record> unsent) {
  Record resume(Kind::kResume, 0);
  resume.value.set(next_passive_id_);
  host_.send(resume);
  for (const Record& record : unsent) {
    if (record.what() != Kind::kRelease) continue;
    host_.send(adoption(record.id.get(), record.connection));
    host_.send(record);
  }
  for (const auto& [handle, id] : ids_) {
    const bool has_news = id.checkpoint.state != State::kNone;
    if (has_news) host_.send(adoption(handle, id.checkpoint));
    for (const Record& command : id.commands) {
      if (command.what() != Kind::kConnect || id.phase == Phase::kConnecting) host_.send(command);
    }
  }
  for (const auto& [handle, id] : ids_) ask_for_port(id);
}

}  // namespace uroce::cm
