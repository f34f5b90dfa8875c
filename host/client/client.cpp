#include "host/client/client.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <map>
#include <set>

#include "host/client/connection.h"
#include "host/protocol/census.h"
#include "host/protocol/multicast_table.h"
#include "host/protocol/topology.h"
#include "host/protocol/xrc_domain.h"

namespace uroce::host {
namespace {

constexpr int kNoticesPerService = 64;
constexpr Nanos kRetryTime = kSecond;

// It remembers all that it has told the broker, so that it can tell the next one.
class Client final : public device::Host {
 public:
  explicit Client(Settings settings);
  ~Client() override { notice_theft(); }

  const std::vector<device::Port>& ports() const override { return topology_.ports; }
  bool is_local(const Gid& gid) override { return topology_.is_local(gid); }

  void announce(int directory) override;
  Fd open_wire(uint32_t port, Slot slot) override;
  void join(const Gid& group, Slot slot) override;
  void leave(const Gid& group, Slot slot) override;
  void members(const Gid& group, std::vector<Slot>& slots) override {
    multicast_->members(group, slots);
  }
  Fd open_xrc_domain(int inode_fd, int flags, uint64_t size) override;

  int fd() const override { return epoll_number_; }
  void service(Listener& listener) override;
  void abandon() noexcept override;

 private:
  struct Wire {
    Fd keeper[2];
    std::set<Slot> slots;
  };

  Message call(Kind kind, const Writer& body, std::initializer_list<int> fds = {});
  void attach(bool returning);
  void retell();
  void detach();
  void read_notices(Listener& listener);
  void watch(int fd, int operation) const;
  void wake_after(Nanos delay) const;
  bool notice_theft() noexcept;
  template <typename Action>
  void for_each_fd(Action action);

  Settings settings_;
  Fd epoll_;
  int epoll_number_;
  Fd timer_;
  std::optional<Connection> broker_;
  InodeId broker_id_;
  Fd notices_;
  std::optional<MulticastTable> multicast_;
  Topology topology_;
  Topology latest_;  // not yet shown to the device

  int directory_ = -1;
  std::map<uint32_t, Wire> wires_;
  std::set<std::pair<Gid, Slot>> groups_;
  XrcDomains xrc_domains_;
};

Writer membership(const Gid& group, Slot slot) { return Writer().number(raw(slot)).record(group); }

Client::Client(Settings settings)
    : settings_(std::move(settings)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")),
      epoll_number_(epoll_.get()),
      timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "create a timer")) {
  watch(timer_.get(), EPOLL_CTL_ADD);
  outlasting_broker([&] { attach(false); });
  topology_ = latest_;
}

void Client::watch(int fd, int operation) const {
  epoll_event event{.events = EPOLLIN};
  checked(epoll_ctl(epoll_.get(), operation, fd, &event), "watch a descriptor");
}

// A delay of 0 disarms the timer.
void Client::wake_after(Nanos delay) const {
  const itimerspec when{.it_value = to_timespec(delay)};
  timerfd_settime(timer_.get(), 0, &when, nullptr);
}

void Client::attach(bool returning) {
  Connection broker = Connection::open(Role::kDevice, settings_, returning);
  Message reply = broker.call(Kind::kAttach);
  latest_ = Topology::decode(reply.body);
  MulticastTable multicast(reply.take_fd(1).get());
  Fd notices = reply.take_fd(0);
  broker_id_ = inode_id(broker.socket().get());
  watch(notices.get(), EPOLL_CTL_ADD);
  notices_ = std::move(notices);
  multicast_ = std::move(multicast);
  broker_ = std::move(broker);
  if (!returning) return;
  wake_after(1);
  retell();
}

// A refusal loses only that one thing. To hang up over it would have our lanes buried.
void Client::retell() {
  const auto tell = [&](Kind kind, const Writer& body, std::initializer_list<int> fds = {}) {
    try {
      broker_->call(kind, body, fds);
    } catch (const Error& error) {
      say_once(error.what());
    }
  };
  for (const auto& [port, wire] : wires_) {
    tell(Kind::kAdoptWire, {}, {wire.keeper[0].get(), wire.keeper[1].get()});
    for (const Slot slot : wire.slots)
      tell(Kind::kOpenWire, Writer().number(port).number(raw(slot)));
  }
  forget_unheld(xrc_domains_);
  for (const auto& [id, domain] : xrc_domains_) {
    tell(Kind::kAdoptXrc, {}, {domain.inode.get(), domain.file.get()});
  }
  for (const auto& [group, slot] : groups_) tell(Kind::kJoin, membership(group, slot));
  if (directory_ >= 0) tell(Kind::kDirectory, {}, {directory_});
}

void Client::detach() {
  broker_.reset();
  // Closing is not enough if the child of a raw clone still has it.
  watch(notices_.get(), EPOLL_CTL_DEL);
  notices_.reset();
  wake_after(1);
}

Message Client::call(Kind kind, const Writer& body, std::initializer_list<int> fds) {
  if (notice_theft()) fail(EBADF, "the program has closed the device's descriptors");
  return outlasting_broker([&] {
    try {
      if (!broker_) attach(true);
      return broker_->call(kind, body, fds);
    } catch (const HangUp&) {
      if (broker_) detach();
      throw;
    }
  });
}

void Client::announce(int directory) {
  call(Kind::kDirectory, {}, {directory});
  directory_ = directory;
}

Fd Client::open_wire(uint32_t port, Slot slot) {
  Message reply = call(Kind::kOpenWire, Writer().number(port).number(raw(slot)));
  Wire& wire = wires_[port];
  wire.keeper[0] = reply.take_fd(1);
  wire.keeper[1] = reply.take_fd(2);
  wire.slots.insert(slot);
  return reply.take_fd(0);
}

void Client::join(const Gid& group, Slot slot) {
  call(Kind::kJoin, membership(group, slot));
  groups_.insert({group, slot});
}

void Client::leave(const Gid& group, Slot slot) {
  groups_.erase({group, slot});
  call(Kind::kLeave, membership(group, slot));
}

Fd Client::open_xrc_domain(int inode_fd, int flags, uint64_t size) {
  Fd inode = pin_inode(inode_fd);
  Message reply = call(Kind::kOpenXrc, Writer().number(flags).number(size), {inode.get()});
  forget_unheld(xrc_domains_);
  xrc_domains_[inode_id(inode_fd)] = {std::move(inode), reply.take_fd(1)};
  return reply.take_fd(0);
}

void Client::read_notices(Listener& listener) {
  for (int count = 0; count < kNoticesPerService; ++count) {
    if (latest_ != topology_ && latest_.ports.size() == topology_.ports.size()) {
      const bool ports_differ = latest_.ports != topology_.ports;
      topology_ = latest_;
      if (ports_differ) listener.ports_changed();
    }
    const std::optional<Message> notice = fetch(notices_.get());
    if (!notice) return;
    if (notice->kind == Kind::kTopology) latest_ = Topology::decode(notice->body);
    if (notice->kind == Kind::kSnapshot) {
      Writer answer;
      write_snapshot(answer, listener.snapshot());
      post(notices_.get(), {.kind = Kind::kSnapshot, .body = answer.bytes()});
    }
  }
  wake_after(1);
}

void Client::service(Listener& listener) {
  if (notice_theft()) return;
  wake_after(0);
  try {
    try {
      if (!broker_) attach(true);
      read_notices(listener);
    } catch (const HangUp&) {
      if (broker_) detach();
      wake_after(1);
    }
  } catch (const std::exception& error) {
    say_once(error.what());
    wake_after(kRetryTime);
  }
}

template <typename Action>
void Client::for_each_fd(Action action) {
  for (Fd* fd : {&epoll_, &timer_, &notices_}) action(*fd);
  if (broker_) action(broker_->socket());
  for (auto& [port, wire] : wires_) std::for_each_n(wire.keeper, 2, action);
  for (auto& [id, domain] : xrc_domains_) {
    action(domain.inode);
    action(domain.file);
  }
}

// A program that closes every descriptor will use the numbers again, so ours are let go of
// unclosed.
bool Client::notice_theft() noexcept {
  if (epoll_ && broker_ && !names(broker_->socket().get(), broker_id_)) {
    for_each_fd([](Fd& fd) { fd.release(); });
  }
  return !epoll_;
}

void Client::abandon() noexcept {
  notice_theft();
  for_each_fd([](Fd& fd) { fd.reset(); });
}

}  // namespace

std::unique_ptr<device::Host> open_host(const Settings& settings) {
  return std::make_unique<Client>(settings);
}

std::optional<uint32_t> port_index(std::string_view name) noexcept try {
  const Settings settings = Settings::from_environment();
  if (settings.directory.empty()) return {};
  for (uint32_t index = 0; index < std::max<size_t>(settings.netdevs.size(), 1); ++index) {
    if (name == fmt::format("{}{}", kDevicePrefix, index)) return index;
  }
  return {};
} catch (const std::exception& error) {
  say_once(error.what());
  return {};
}

}  // namespace uroce::host
