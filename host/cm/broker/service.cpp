// The switchboard's sockets, clock and captures.
#include <map>
#include <memory>
#include <utility>

#include "common/error.h"
#include "device/tap/capture.h"
#include "host/cm/broker/datagram.h"
#include "host/cm/broker/switchboard.h"

namespace uroce::cm {
namespace {

// A process that leaves this much unread is cut off. It comes back as it would to a new broker.
constexpr size_t kMaxUnread = 1U << 17;
// Messages from one process before the others get a turn.
constexpr int kTurn = 16;

// Null if there is none. If the file has gone, the process's own device says so.
std::unique_ptr<device::Capture> open_capture(const std::string& path) {
  try {
    return path.empty() ? nullptr : std::make_unique<device::Capture>(path);
  } catch (const Error&) {
    return nullptr;
  }
}

class Service final : public host::Service, private Switchboard::Links, private Network {
 public:
  explicit Service(host::Facilities& facilities)
      : facilities_(facilities), switchboard_(*this, *this, counters_, make_seed()) {}

  void accept(Fd connection, const host::Settings& settings) override;
  void receive(const host::Datagram& datagram) override;
  void network_changed() override;
  bool busy() const override { return !processes_.empty(); }
  host::NamedCounters counters() const override;

 private:
  // Outlives its socket until the peers have been told, which needs its UDP ports.
  struct Process {
    Fd socket;
    host::Subscription watch;
    bool is_blocked = false;   // its socket was full, and it has not called since
    bool awaits_room = false;  // the watch includes EPOLLOUT
    std::vector<Record> unread;
    std::vector<std::string> netdevs;
    std::vector<host::Subscription> udp_ports;
    std::string capture_path;
    std::unique_ptr<device::Capture> capture;
  };

  bool is_local(const Gid& address) override { return facilities_.is_local(address); }
  bool is_kernel_gid(const Gid& address) override { return facilities_.is_kernel_gid(address); }
  std::optional<host::NextHop> route(const Gid& to, const Gid& from, uint32_t ifindex) override {
    return facilities_.route(to, from, ifindex);
  }
  void deliver(uint32_t session, const Record& record) override;
  void sent(uint32_t sender, const Path& path, const Mad& mad) override;
  void received(uint32_t sender, uint32_t receiver, const Path& path, const Mad& mad) override;

  void update_devices(uint32_t session, Process& process);
  void serve(uint32_t session);
  void hang_up(uint32_t session, Process& process);
  void flush(uint32_t session, Process& process);
  void finish();
  Process* capturing(uint32_t session);

  host::Facilities& facilities_;
  device::Counters counters_;
  uint64_t mads_sent_ = 0;
  uint64_t mads_received_ = 0;
  Switchboard switchboard_;
  std::map<uint32_t, Process> processes_;
  uint32_t last_session_ = 0;
  std::vector<Record> records_;
  host::Subscription timer_;
  Nanos timer_due_ = kNever;
  // The datagram being received. A request that had to wait is captured without its own headers.
  const host::Datagram* arrival_ = nullptr;
  uint16_t identification_ = 0;
};

void Service::accept(Fd connection, const host::Settings& settings) {
  Process process{.socket = std::move(connection), .netdevs = settings.netdevs};
  process.capture_path = settings.options.capture;
  process.capture = open_capture(process.capture_path);
  const uint32_t session = ++last_session_;
  process.watch =
      facilities_.loop().watch(process.socket.get(), [this, session] { serve(session); });
  update_devices(session, process);
  processes_.emplace(session, std::move(process));
}

void Service::update_devices(uint32_t session, Process& process) {
  std::vector<device::Port> devices = facilities_.ports(process.netdevs);
  std::vector<host::Subscription> udp_ports;
  for (const device::Port& port : devices) {
    try {
      if (!port.netdev.empty()) udp_ports.push_back(facilities_.hold_port(port.ifindex));
    } catch (const Error&) {
      ++counters_.drop_port_down;  // the interface has gone; its peers become unreachable
    }
  }
  process.udp_ports = std::move(udp_ports);
  switchboard_.set_devices(session, std::move(devices));
}

void Service::network_changed() {
  for (auto& [session, process] : processes_) {
    if (process.socket) update_devices(session, process);
  }
}

void Service::serve(uint32_t session) {
  Process& process = processes_.at(session);
  process.is_blocked = false;
  switchboard_.advance(monotonic_now());
  for (int i = 0; i < kTurn; ++i) {
    const Receipt receipt = receive_records(process.socket.get(), records_);
    if (receipt == Receipt::kEnd) hang_up(session, process);
    if (receipt != Receipt::kRecords) break;
    for (const Record& record : records_) switchboard_.obey(session, record);
  }
  finish();
}

void Service::receive(const host::Datagram& datagram) {
  const auto opened = open_mad(datagram, counters_);
  if (!opened) return;
  switchboard_.advance(monotonic_now());
  arrival_ = &datagram;
  identification_ = opened->identification;
  switchboard_.receive({datagram.destination, datagram.source, Le32(datagram.ifindex)},
                       opened->mad);
  arrival_ = nullptr;
  finish();
}

void Service::hang_up(uint32_t session, Process& process) {
  process.watch.reset();
  process.socket.reset();
  process.unread = {};
  switchboard_.end_session(session);
}

void Service::flush(uint32_t session, Process& process) {
  if (process.unread.size() > kMaxUnread) return hang_up(session, process);
  if (process.is_blocked || process.unread.empty()) return;
  process.is_blocked = !send_records(process.socket.get(), process.unread) && errno == EAGAIN;
  // On any other error the process has gone, but its last messages are still to be read.
  if (!process.is_blocked) process.unread.clear();
  if (std::exchange(process.awaits_room, process.is_blocked) != process.is_blocked) {
    facilities_.loop().rewatch(process.socket.get(),
                               process.is_blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

void Service::finish() {
  for (auto& [session, process] : processes_) flush(session, process);
  const Manager& manager = switchboard_.manager();
  std::erase_if(processes_, [&](const auto& entry) {
    return !entry.second.socket && !manager.is_disconnecting(entry.first);
  });
  if (switchboard_.deadline() >= timer_due_) return;
  timer_due_ = switchboard_.deadline();
  timer_ = facilities_.loop().at(timer_due_, [this] {
    timer_due_ = kNever;
    switchboard_.advance(monotonic_now());
    finish();
  });
}

void Service::deliver(uint32_t session, const Record& record) {
  const auto found = processes_.find(session);
  if (found != processes_.end() && found->second.socket) found->second.unread.push_back(record);
}

// A MAD that is nobody's, such as the refusal of a request, goes in any capture that is running.
Service::Process* Service::capturing(uint32_t session) {
  for (auto& [number, process] : processes_) {
    if (process.capture && (session == 0 || session == number)) return &process;
  }
  return nullptr;
}

void Service::sent(uint32_t sender, const Path& path, const Mad& mad) {
  ++mads_sent_;
  Process* observer = capturing(sender);
  if (observer == nullptr && !path.is_on_wire()) return;
  const SealedMad sealed(path.local, path.remote, mad, Psn(static_cast<uint32_t>(mads_sent_)));
  if (observer != nullptr) {
    observer->capture->record({path.local, path.remote, 0, 0, kHopLimit}, sealed.bytes());
  }
  if (path.is_on_wire() && !facilities_.send({.ifindex = path.ifindex.get(),
                                              .source = path.local,
                                              .destination = path.remote,
                                              .hop_limit = kHopLimit,
                                              .bytes = sealed.bytes()})) {
    ++counters_.drop_port_down;
  }
}

void Service::received(uint32_t sender, uint32_t receiver, const Path& path, const Mad& mad) {
  ++mads_received_;
  Process* observer = capturing(receiver);
  if (observer == nullptr) return;
  if (arrival_ != nullptr && path.is_on_wire()) {
    observer->capture->record(
        {path.remote, path.local, 0, arrival_->traffic_class, arrival_->hop_limit}, arrival_->bytes,
        {arrival_->source_port, identification_});
    return;
  }
  const Process* other = path.is_on_wire() ? nullptr : capturing(sender);
  if (other != nullptr && other->capture_path == observer->capture_path) return;
  const SealedMad sealed(path.remote, path.local, mad, Psn(static_cast<uint32_t>(mads_sent_)));
  observer->capture->record({path.remote, path.local, 0, 0, kHopLimit}, sealed.bytes());
}

host::NamedCounters Service::counters() const {
  return {{"listeners", switchboard_.ports().count_listeners()},
          {"ports", switchboard_.ports().size()},
          {"connections", switchboard_.manager().size()},
          {"mads_sent", mads_sent_},
          {"mads_received", mads_received_},
          {"retries", counters_.retries},
          {"timeouts", counters_.timeouts},
          {"duplicates", counters_.duplicates},
          {"drop_malformed", counters_.drop_malformed},
          {"drop_icrc", counters_.drop_icrc},
          {"drop_qkey", counters_.drop_qkey},
          {"drop_no_connection", counters_.drop_no_qp},
          {"drop_wrong_source", counters_.drop_wrong_source},
          {"drop_backlog", counters_.drop_no_receive},
          {"drop_port_down", counters_.drop_port_down}};
}

}  // namespace
}  // namespace uroce::cm

std::unique_ptr<uroce::host::Service> uroce::host::make_connection_manager(Facilities& facilities) {
  return std::make_unique<cm::Service>(facilities);
}
