// What one process has: its Nic, its objects and its open contexts.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "device/nic.h"
#include "providers/uroce/queues.h"
#include "providers/uroce/region_index.h"
#include "providers/uroce/verb.h"

namespace uroce::host {
struct Settings;
}

namespace uroce::provider {

struct Context;

// Each device has one port.
constexpr uint8_t kPortNumber = 1;
// They all behave alike. Programs take one for each thread, modulo this.
constexpr int kCompletionVectors = 64;

// Made at the first ibv_open_device and destroyed at the last ibv_close_device.
// The control lock guards it.
class Driver final : device::Nic::PortObserver {
 public:
  // The process's driver, which is made if there is none.
  static Driver& acquire(const host::Settings& settings);
  static bool exists();
  // Destroys this driver if it has no context.
  void release_if_idle();
  // Makes the child of a fork abandon its parent's driver.
  static void watch_forks();
  // Sends what is waiting, and tells --explain of leaks.
  static void on_exit();

  void add(Context& context);
  void remove(Context& context);

  // Whether this is a parent's driver, seen from the child of a fork.
  bool inherited() const { return inherited_; }
  // Both throw if it is.
  void check_not_inherited() const;
  device::Nic& nic() const {
    check_not_inherited();
    return *nic_;
  }

  template <typename T>
  Pool<T>& pool() {
    return std::get<Pool<T>>(pools_);
  }
  // Visits each pool, those whose objects use others first.
  template <typename Visit>
  void for_each_pool(Visit visit) {
    std::apply([&](auto&... pools) { (visit(pools), ...); }, pools_);
  }

  RegionIndex regions;
  std::map<Gid, uint32_t> multicast_qps;  // by group
  size_t dm_allocated = 0;

 private:
  explicit Driver(const host::Settings& settings);
  ~Driver();
  void on_port_event(uint32_t port, ibv_event_type type) noexcept override;
  void abandon() noexcept;

  bool inherited_ = false;
  std::tuple<Pool<Qp>, Pool<Srq>, Pool<Cq>, Pool<Ah>, Pool<Mw>, Pool<Mr>, Pool<Dm>, Pool<Xrcd>,
             Pool<Pd>, Pool<Td>>
      pools_;
  std::mutex contexts_mutex_;  // for port events, which cannot take the control lock
  std::vector<Context*> contexts_;
  std::unique_ptr<device::Nic> nic_;
};

// Lies directly after its ibv_context.
struct Context {
  ibv_context* handle() { return reinterpret_cast<ibv_context*>(this) - 1; }
  device::Nic& nic() const { return driver.nic(); }

  template <typename T>
  typename Pool<T>::Draft create() {
    return driver.pool<T>().create(handle());
  }
  // Throws EINVAL unless the object is alive and this context's.
  template <typename T>
  T& get(typename T::Handle* object) {
    return driver.pool<T>().get(handle(), object);
  }
  template <typename T>
  uint32_t index_of(const T& object) const {
    return driver.pool<T>().index_of(object);
  }

  Driver& driver;
  const uint32_t port;
  const uint64_t guid;
  EventQueue async{EventQueue::kAsyncWords};
  std::vector<std::shared_ptr<EventQueue>> channels;
  std::vector<std::byte*> buffers;  // from urocedv_alloc_buf
};

inline Context& context_of(ibv_context* context) {
  return *reinterpret_cast<Context*>(context + 1);
}

// Checks a handle that names its own context.
template <typename T>
T& live(typename T::Handle* object) {
  return context_of(object->context).template get<T>(object);
}

// For the data path, which must not touch an inherited object's locks.
inline bool is_inherited(ibv_context* context) { return context_of(context).driver.inherited(); }
[[gnu::cold]] int refuse_inherited(const char* verb) noexcept;

// Takes an object away from the device.
void retire(Qp& qp);
void retire(Srq& srq);
void retire(Cq& cq);
void retire(Ah& ah);
void retire(Mw& mw);
void retire(Mr& mr);
void retire(Dm& dm);
void retire(Xrcd& xrcd);
inline void retire(Pd&) {}
inline void retire(Td&) {}

// The whole of a destroy verb. The child of a fork only forgets what it inherited.
template <typename T>
int destroy(std::string_view name, typename T::Handle* handle) noexcept {
  return verb(name, [&] {
    Driver& driver = context_of(handle->context).driver;
    T& object = live<T>(handle);
    if (object.users > 0) fail(EBUSY, "the {} is still in use by another object", T::kNoun);
    if (!driver.inherited()) {
      if constexpr (requires { object.groups; }) {
        if (!object.groups.empty()) fail(EBUSY, "the QP is attached to a multicast group");
      }
      retire(object);
      object.alive = false;
      if constexpr (requires { object.events; }) object.events.await_acks(T::kNoun);
    }
    driver.pool<T>().reclaim(object);
  });
}

// Checks an address's port, and masks its fields to their widths. The device checks the rest.
ibv_ah_attr checked_address(const ibv_ah_attr& given);

// Each part of the provider fills in its ops.
void add_query_ops(abi::Ops& ops);
void add_domain_ops(abi::Ops& ops);
void add_mr_ops(abi::Ops& ops);
void add_dm_ops(abi::Ops& ops);
void add_address_ops(abi::Ops& ops);
void add_cq_ops(abi::Ops& ops);
void add_poll_ops(abi::Ops& ops);
void add_srq_ops(abi::Ops& ops);
void add_qp_ops(abi::Ops& ops);
void add_qp_state_ops(abi::Ops& ops);
void add_post_ops(abi::Ops& ops);

}  // namespace uroce::provider
