#include "device/shm/shm_port.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/error.h"
#include "common/uncancellable.h"
#include "common/unix_socket.h"

namespace uroce::device {
namespace {

constexpr uint32_t kMostHot = 8;
constexpr uint8_t kUsesToHeat = 4;
// Far longer than a store takes to leave a processor.
constexpr Nanos kCoolingTime = 20 * kMicrosecond;
constexpr uint32_t kListener = UINT32_MAX;
constexpr uint32_t kDataBudget = 32 << 20;  // for all of a lane's rings
constexpr uint32_t kLeastSpan = 256 << 10;

std::string name_of(Slot slot) { return fmt::format("lane/{}", raw(slot)); }

void watch(const Fd& events, int fd, uint32_t id, uint32_t flags) {
  epoll_event event{.events = EPOLLIN | flags, .data = {.u32 = id}};
  checked(epoll_ctl(events.get(), EPOLL_CTL_ADD, fd, &event), "watch a socket");
}

void complain(const std::exception& error) {
  say_once(fmt::format("a peer on this host is out of reach: {}", error.what()));
}

}  // namespace

ShmPort::ShmPort(Directory& directory, uint32_t lane, Counters& counters, bool uses_ack_packets)
    : own_{directory, lane, {}, counters, uses_ack_packets},
      record_(directory.layout().lanes[lane]),
      events_(checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")) {
  constexpr uint32_t kUsable = kSlots - 2;
  const auto first = static_cast<uint32_t>(random_word() % kUsable);
  for (uint32_t step = 0; step < kUsable && !listener_; ++step) {
    own_.slot = Slot{1 + (first + step) % kUsable};
    listener_ = listen_local(name_of(own_.slot));
  }
  if (!listener_) fail(ENOSPC, "all {} ranges of QP numbers on this host are in use", kUsable);
  watch(events_, listener_.get(), kListener, EPOLLET);
  listed_.reserve(kMaxConnections);
}

ShmPort::~ShmPort() = default;

const std::shared_ptr<ShmLink>& ShmPort::link(Slot slot) {
  auto& link = links_[raw(slot)];
  if (!link) link = std::make_shared<ShmLink>(*this, slot, own_.counters);
  return link;
}

Connection& ShmPort::add(Fd socket, std::optional<Slot> connected_to) {
  uint32_t number = 0;
  while (number < kMaxConnections && connections_[number]) ++number;
  if (number == kMaxConnections) fail(EMFILE, "there are already {} peers", kMaxConnections);
  auto connection = std::make_unique<Connection>(own_, number, std::move(socket), connected_to);
  watch(events_, connection->fd(), number, 0);
  used_ = std::max(used_, number + 1);
  ++count_;
  return *(connections_[number] = std::move(connection));
}

void ShmPort::share_out_memory(Connection& newcomer) {
  const uint32_t span = std::clamp(kDataBudget / count_ & -kLeastSpan, kLeastSpan, Ring::kDataSize);
  newcomer.producer().set_span(span);
  if (std::exchange(span_, span) == span) return;
  for (uint32_t number = 0; number < used_; ++number) {
    Connection* connection = connections_[number].get();
    if (connection != nullptr && connection->is_open()) connection->producer().set_span(span);
  }
}

void ShmPort::connect(Slot slot) {
  const Uncancellable uncancellable;
  const int saved = errno;
  try {
    Fd socket = connect_local(name_of(slot));
    last_refusal_ = socket ? 0 : errno;
    if (socket) {
      Connection& connection = add(std::move(socket), slot);
      link(slot)->offer(connection);
      share_out_memory(connection);
    }
  } catch (const Error& error) {
    last_refusal_ = error.code();
    complain(error);
  }
  errno = saved;
}

void ShmPort::accept() {
  accept_failed_ = true;
  for (uint32_t tries = 0; tries < kMaxConnections; ++tries) {
    Fd socket = accept_local(listener_.get());
    if (socket) {
      on_readable(add(std::move(socket), std::nullopt));
    } else if (errno == EAGAIN) {
      accept_failed_ = false;
      return;
    } else if (errno != EACCES && errno != ECONNABORTED) {
      fail_errno("accept a connection");
    }
  }
}

void ShmPort::on_readable(Connection& connection) {
  bool is_alive = false;
  try {
    is_alive = connection.on_readable();
  } catch (const std::exception& error) {
    complain(error);
    // The peer may have our directory, so its copies must be awaited until it hangs up too.
    is_alive = connection.is_open() && shutdown(connection.fd(), SHUT_WR) == 0;
  }
  if (!is_alive) {
    epoll_ctl(fd(), EPOLL_CTL_DEL, connection.fd(), nullptr);
    connection.has_hung_up = true;
  }
  if (!connection.is_open()) {
    if (!is_alive) remove(connection);
    return;
  }
  // One that has hung up is polled until its last frames are taken.
  list(connection);
  if (!is_alive) return link(connection.slot())->withdraw(connection);
  link(connection.slot())->offer(connection);
  share_out_memory(connection);
}

void ShmPort::on_readable() {
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(fd(), events.data(), events.size(), 0);
  bool should_accept = accept_failed_;
  for (int i = 0; i < count; ++i) {
    const uint32_t id = events[i].data.u32;
    if (id == kListener) should_accept = true;
    if (id < kMaxConnections && connections_[id]) on_readable(*connections_[id]);
  }
  try {
    if (should_accept) accept();
  } catch (const std::exception& error) {
    complain(error);
  }
}

void ShmPort::remove(Connection& connection) {
  if (connection.heat == Connection::Heat::kHot) --hot_;
  --count_;
  const Uncancellable uncancellable;
  connections_[connection.number].reset();
}

void ShmPort::list(Connection& connection) {
  if (!connection.is_listed) listed_.push_back(&connection);
  connection.is_listed = true;
}

void ShmPort::list_rung() {
  for (uint64_t bits = record_.rung.exchange(0); bits != 0; bits &= bits - 1) {
    for (uint32_t number = __builtin_ctzll(bits); number < used_; number += 64) {
      Connection* connection = connections_[number].get();
      if (connection != nullptr && connection->is_open()) list(*connection);
    }
  }
}

void ShmPort::warm(Connection& connection) {
  if (++connection.uses < kUsesToHeat || hot_ == kMostHot) return;
  connection.heat = Connection::Heat::kHot;
  connection.set_polled(true);
  ++hot_;
}

// For a connection that is not hot. If it leaves the list, the last one takes its place.
bool ShmPort::keep_listed(size_t position, bool is_busy) {
  Connection& connection = *listed_[position];
  if (is_busy && !connection.has_hung_up) warm(connection);
  const bool is_done = connection.heat == Connection::Heat::kCold || connection.has_hung_up;
  if (!is_done || connection.has_frame()) return true;
  connection.is_listed = false;
  listed_[position] = listed_.back();
  listed_.pop_back();
  if (connection.has_hung_up) remove(connection);
  return false;
}

void ShmPort::cool(Nanos now, bool all) {
  using Heat = Connection::Heat;
  for (Connection* connection : listed_) {
    if (connection->heat == Heat::kHot && (all || connection->uses == 0)) {
      connection->heat = Heat::kCooling;
      connection->cooled_at = now;
      connection->set_polled(false);
      --hot_;
    } else if (connection->heat == Heat::kCooling && now - connection->cooled_at >= kCoolingTime) {
      connection->heat = Heat::kCold;
    }
    connection->uses = 0;
  }
}

void ShmPort::await_copies(const std::byte* memory, uint64_t length, Qpn ended) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (uint32_t number = 0; number < used_; ++number) {
    Connection* connection = connections_[number].get();
    if (connection != nullptr && connection->is_open()) connection->recall(memory, length, ended);
  }
}

void ShmPort::abandon() noexcept {
  listener_.reset();
  events_.reset();
  for (const auto& connection : connections_) {
    if (connection) connection->abandon();
  }
}

}  // namespace uroce::device
