#include "host/cm/client/session.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "common/error.h"
#include "common/signals_blocked.h"
#include "host/client/connection.h"

namespace uroce::cm {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr milliseconds kBrokerPatience{20000};
// How often the thread looks whether the application has closed its socket, or tries for a broker.
constexpr milliseconds kCheckInterval{1000};
constexpr milliseconds kReconnectInterval{100};

bool await(int socket, short events, milliseconds limit) {
  pollfd wanted{socket, events, 0};
  return poll(&wanted, 1, static_cast<int>(limit.count())) != 0;
}

}  // namespace

Session::Session(host::Settings settings)
    : settings_(std::move(settings)), client_(*this, make_seed()) {
  owner_ = std::move(host::Connection::open(host::Role::kCm, settings_).socket());
  socket_ = KnownSocket(owner_.get());
  const SignalsBlocked blocked;
  std::thread([this] { run(); }).detach();
}

void Session::add_channel(int channel) {
  const std::lock_guard lock(mutex_);
  channels_.insert_or_assign(channel, Channel(channel));
}

void Session::close_channel(int channel) {
  const std::lock_guard lock(mutex_);
  channels_.erase(channel);
  client_.close_channel(channel);
  flush_or_await_broker();
}

Channel& Session::find(int channel) {
  const auto found = channels_.find(channel);
  if (found == channels_.end()) fail(EBADF, "the event channel has been closed");
  return found->second;
}

bool Session::execute(int channel, std::span<const std::byte> command, bool was_woken) {
  const std::lock_guard lock(mutex_);
  const uint32_t code = Client::code_of(command);
  while (code == UCMA_CMD_DESTROY_ID &&
         find(channel).awaits_reader(client_.would_empty(channel, command))) {
    event_read_.wait_for(mutex_, milliseconds(1));
  }
  Channel& record = find(channel);
  if (code == UCMA_CMD_GET_EVENT) {
    record.on_read(client_.has_events(channel));
    event_read_.notify_all();
  }
  const bool is_done = client_.execute(channel, command);
  if (was_woken && client_.has_events(channel)) {
    // Lighting a beacon wakes one thread, and others may be waiting.
    set_readable(channel, false);
    set_readable(channel, true);
  }
  flush_or_await_broker();
  return is_done;
}

void Session::set_readable(int channel, bool readable) {
  const auto found = channels_.find(channel);
  if (found != channels_.end()) found->second.set_readable(readable);
}

void Session::warn(std::string_view message) { say_once(message); }

// The broker never waits for us, so we may wait for it while we hold the lock.
bool Session::flush() {
  if (outbox_.empty()) return true;
  const int socket = socket_.get();
  while (!send_records(socket, outbox_)) {
    if (errno == EAGAIN && await(socket, POLLOUT, kBrokerPatience)) continue;
    shutdown(socket, SHUT_RDWR);  // the thread takes it from here
    return false;
  }
  return true;
}

// The caller may exit next, and what it has asked for must not die with the last broker.
void Session::flush_or_await_broker() {
  if (!flush()) await_broker();
}

void Session::send_sync() {
  Record sync(Kind::kSync, 0);
  sync.value.set(syncs_sent_);
  send(sync);
  flush();
}

void Session::await_broker() {
  const uint32_t mine = ++syncs_sent_;
  send_sync();
  synced_.wait_for(mutex_, kBrokerPatience,
                   [&] { return static_cast<int32_t>(syncs_answered_ - mine) >= 0; });
}

void Session::run() noexcept {
  pthread_setname_np(pthread_self(), "uroce-cm");
  for (steady_clock::time_point next_try;;) {
    try {
      while (read_broker()) {
      }
      // A broker that keeps hanging up must not make us spin.
      std::this_thread::sleep_until(
          std::exchange(next_try, steady_clock::now() + kReconnectInterval));
      reconnect();
    } catch (const std::exception& error) {
      say_once(std::string("the connection manager has lost its broker: ") + error.what());
      std::this_thread::sleep_for(kCheckInterval);
    }
  }
}

bool Session::read_broker() {
  // Only this thread changes the socket.
  const int socket = socket_.get();
  if (socket < 0) return false;
  if (!await(socket, POLLIN, kCheckInterval)) return true;
  const Receipt receipt = receive_records(socket_.get(), inbox_);
  if (receipt != Receipt::kRecords) return receipt == Receipt::kNothing;
  const std::lock_guard lock(mutex_);
  for (const Record& record : inbox_) {
    if (record.what() == Kind::kSync) {
      syncs_answered_ = record.value.get();
      synced_.notify_all();
    } else {
      client_.receive(record);
    }
  }
  flush();
  return true;
}

void Session::reconnect() {
  std::unique_lock lock(mutex_);
  socket_ = {};
  owner_.reset();
  lock.unlock();
  Fd socket = std::move(host::Connection::open(host::Role::kCm, settings_, true).socket());
  lock.lock();
  socket_ = KnownSocket(socket.get());
  owner_ = std::move(socket);
  client_.restore(std::exchange(outbox_, {}));
  send_sync();
}

}  // namespace uroce::cm
