#include "providers/uroce/driver.h"

#include <pthread.h>

#include <cstdlib>

#include "host/client/client.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

constexpr const char* kInherited =
    "the context was opened before fork; the child must open the device itself";

Driver* current = nullptr;

}  // namespace

Driver::Driver(const host::Settings& settings) {
  device::Nic::PortObserver& observer = *this;
  nic_ = std::make_unique<device::Nic>(host::open_host(settings), settings.options, observer);
}

Driver::~Driver() = default;

Driver& Driver::acquire(const host::Settings& settings) {
  if (current == nullptr) current = new Driver(settings);
  return *current;
}

bool Driver::exists() { return current != nullptr; }

void Driver::release_if_idle() {
  if (this == current && contexts_.empty()) delete std::exchange(current, nullptr);
}

void Driver::watch_forks() {
  pthread_atfork(ControlLock::lock, ControlLock::unlock, [] {
    ControlLock::reset();
    if (current != nullptr) std::exchange(current, nullptr)->abandon();
  });
}

void Driver::on_exit() {
  // Another thread may be deep in a verb, and exit must not wait for it.
  if (!ControlLock::try_lock()) return;
  if (current != nullptr) {
    verb("exit", [] { current->nic().end_bursts(); });
    for (Context* context : current->contexts_) {
      if (explaining()) verb("exit", [&] { warn_of_leaks(*context, "the program exits"); });
    }
  }
  ControlLock::unlock();
}

void Driver::abandon() noexcept {
  // The thread that may hold this does not exist here.
  new (&contexts_mutex_) std::mutex;
  inherited_ = true;
  nic_->abandon();
  for (Context* context : contexts_) {
    context->async.abandon();
    for (const auto& channel : context->channels) channel->abandon();
  }
}

void Driver::add(Context& context) {
  const std::lock_guard lock(contexts_mutex_);
  contexts_.push_back(&context);
}

void Driver::remove(Context& context) {
  const std::lock_guard lock(contexts_mutex_);
  std::erase(contexts_, &context);
}

void Driver::check_not_inherited() const {
  if (inherited_) fail(EIO, "{}", kInherited);
}

void Driver::on_port_event(uint32_t port, ibv_event_type type) noexcept {
  const std::lock_guard lock(contexts_mutex_);
  for (Context* context : contexts_) {
    if (context->port == port) context->async.post(kPortNumber, type);
  }
}

int refuse_inherited(const char* verb) noexcept { return refuse(verb, EIO, "{}", kInherited); }

}  // namespace uroce::provider
