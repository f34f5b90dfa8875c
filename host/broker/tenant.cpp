#include "host/broker/tenant.h"

#include <fcntl.h>

#include <cerrno>

#include "common/error.h"
#include "device/shm/remains.h"

namespace uroce::host {
namespace {

Slot read_slot(Reader& in) {
  const uint64_t slot = in.number();
  if (slot == 0 || slot >= kSlots - 1) fail(EINVAL, "no lane can have slot {}", slot);
  return Slot{static_cast<uint32_t>(slot)};
}

std::pair<Gid, Slot> read_membership(Reader& in) {
  const Slot slot = read_slot(in);
  const auto group = in.record<Gid>();
  if (!group.is_multicast()) fail(EINVAL, "{} is not a multicast address", group.text());
  return {group, slot};
}

Message with_copies(std::initializer_list<int> fds) {
  Message reply;
  for (const int fd : fds) reply.fds.push_back(duplicate(fd));
  return reply;
}

}  // namespace

Tenant::Tenant(Commons& commons, pid_t pid, Netdevs netdevs)
    : commons_(commons), pid_(pid), netdevs_(std::move(netdevs)) {
  commons_.tenants.insert(this);
}

Tenant::~Tenant() { commons_.tenants.erase(this); }

Message Tenant::handle(Message& request) {
  Reader in(request.body);
  switch (request.kind) {
    case Kind::kAttach: return attach();
    case Kind::kOpenWire: return open_wire(in);
    case Kind::kOpenXrc: return open_xrc_domain(in, request.take_fd(0));
    case Kind::kJoin: join(read_membership(in)); break;
    case Kind::kLeave: leave(read_membership(in)); break;
    case Kind::kDirectory: directory_ = request.take_fd(0); break;
    case Kind::kAdoptWire:
      wires_.insert(commons_.wires.adopt({request.take_fd(0), request.take_fd(1)}));
      break;
    case Kind::kAdoptXrc: {
      XrcDomain domain{request.take_fd(0), request.take_fd(1)};
      const InodeId id = inode_id(domain.inode.get());
      commons_.xrc_domains.try_emplace(id, std::move(domain));
      break;
    }
    default: fail(EOPNOTSUPP, "the broker does not know that request");
  }
  return {};
}

Message Tenant::attach() {
  if (notices_) fail(EISCONN, "the device is already attached");
  auto [ours, theirs] = make_socket_pair();
  Message reply = with_copies({theirs.get(), commons_.multicast_file.get()});
  told_ = commons_.devices.topology(netdevs_);
  reply.body = told_.encode().bytes();
  notices_watch_ = commons_.loop.watch(ours.get(), [this] { serve_notices(); });
  notices_ = std::move(ours);
  return reply;
}

Message Tenant::open_wire(Reader& in) {
  const uint64_t port = in.number();
  const Slot slot = read_slot(in);
  if (port >= netdevs_.size()) fail(EINVAL, "port {} has no interface", port);
  commons_.devices.check({netdevs_[port]});
  const Wires::Handle group = commons_.wires.open(*commons_.network.find(netdevs_[port]));
  wires_.insert(group);
  return with_copies(
      {group->assign(slot, this), group->keeper().first.get(), group->keeper().second.get()});
}

// The errors are those of Linux.
Message Tenant::open_xrc_domain(Reader& in, Fd inode) {
  const uint64_t flags = in.number();
  const uint64_t size = in.number();
  const InodeId id = inode_id(inode.get());
  forget_unheld(commons_.xrc_domains);
  auto found = commons_.xrc_domains.find(id);
  if (found == commons_.xrc_domains.end()) {
    if ((flags & O_CREAT) == 0) fail(EAGAIN, "the file has no XRC domain, and O_CREAT is not set");
    XrcDomain domain{std::move(inode), make_shared_file("uroce-xrc", size)};
    found = commons_.xrc_domains.emplace(id, std::move(domain)).first;
  } else if ((flags & O_EXCL) != 0) {
    fail(EINVAL, "the file already has an XRC domain, and O_EXCL is set");
  }
  return with_copies({found->second.hold().get(), found->second.file.get()});
}

void Tenant::join(const std::pair<Gid, Slot>& membership) {
  commons_.multicast.join(membership.first, membership.second);
  commons_.members[membership] = this;
}

void Tenant::leave(const std::pair<Gid, Slot>& membership) {
  const auto found = commons_.members.find(membership);
  if (found == commons_.members.end() || found->second != this) return;
  commons_.multicast.leave(membership.first, membership.second);
  commons_.members.erase(found);
}

void Tenant::bury_lanes() try {
  add(commons_.exited, device::last_counters(directory_.get()));
  ++commons_.buried;
  for (const device::PartingWord& word : device::bury_lane(directory_.get())) {
    commons_.parting_words +=
        commons_.wires.send({.ifindex = word.ifindex.get(),
                             .source = word.source,
                             .destination = word.destination,
                             .bytes = bytes_of(word.datagram).first(word.length.get())});
  }
} catch (const Error& error) {
  say(error.what());
}

void Tenant::bury() {
  if (directory_) bury_lanes();
  std::vector<Gid> groups;
  for (auto each = commons_.members.begin(); each != commons_.members.end();) {
    if (each->second == this) groups.push_back(each->first.first);
    leave((each++)->first);
  }
  forget_unheld(commons_.xrc_domains);
  commons_.tenants.erase(this);
  for (const Wires::Handle& group : wires_) group->release(this, groups);
  commons_.on_snapshot();
}

// A process that is stopped gets the latest topology once it has room.
void Tenant::notify() {
  if (!notices_watch_) return;
  Topology now = commons_.devices.topology(netdevs_);
  if (now == told_ ||
      post(notices_.get(), {.kind = Kind::kTopology, .body = now.encode().bytes()})) {
    told_ = std::move(now);
  } else if (errno == EAGAIN) {
    commons_.loop.rewatch(notices_.get(), EPOLLIN | EPOLLOUT);
  }
}

void Tenant::ask_for_snapshot() {
  snapshot_.reset();
  asked_ = asked_ || (notices_watch_ && post(notices_.get(), {.kind = Kind::kSnapshot}));
}

void Tenant::serve_notices() {
  commons_.loop.rewatch(notices_.get(), EPOLLIN);
  notify();
  try {
    const std::optional<Message> answer = fetch(notices_.get());
    if (!answer) return;
    asked_ = false;
    Reader in(answer->body);
    snapshot_ = read_snapshot(in);
  } catch (const HangUp&) {
    notices_watch_.reset();
  }
  commons_.on_snapshot();
}

}  // namespace uroce::host
