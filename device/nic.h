// The command interface: all that the provider knows of the device, besides the rings.
//
// Any thread may call any command. Commands throw Error, but for the noexcept ones. The provider
// destroys no object that another still uses.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "common/clock.h"
#include "common/gid.h"
#include "device/commands.h"
#include "device/host.h"
#include "device/options.h"

namespace uroce::device {

class Engine;

// One for a process, serving all its ports. It runs the progress thread.
class Nic {
 public:
  // Told of PORT_ACTIVE, PORT_ERR, GID_CHANGE and DEVICE_FATAL, under Observer's rules.
  class PortObserver {
   public:
    virtual void on_port_event(uint32_t port, ibv_event_type type) noexcept = 0;

   protected:
    ~PortObserver() = default;
  };

  Nic(std::unique_ptr<Host> host, const Options& options, PortObserver& observer);
  ~Nic();
  // In the child of a fork: closes descriptors. After it, no command may be called on this Nic or
  // its objects, and it is leaked, not destroyed.
  void abandon() noexcept;

  // At exit: sends the unreliable requests that are waiting for company.
  void end_bursts();

  std::vector<Port> ports();

  Key register_region(const Region& region);
  // Keeps the key. Fails with EBUSY while a window is bound to the region, as does release_key.
  void change_region(Key key, const Region& region);
  Key allocate_window(Pd pd, ibv_mw_type type);
  // Ends a region or a window; the key's low byte is ignored. Nothing lands afterwards.
  void release_key(Key key);

  // Zeroed, page-aligned memory that same-host peers map once it is registered.
  std::byte* allocate_mappable(size_t length);
  // Fails with EBUSY while it is registered, and EINVAL if it did not come from above.
  void free_mappable(std::byte* memory);

  Cq* create_cq(const CqInit& init);
  // Moves unconsumed CQEs to `ring`, which has the same doorbell record; indices carry on.
  // The caller keeps pollers out. Fails with EINVAL if they do not fit.
  void resize_cq(Cq& cq, const urocedv_ring& ring, uint32_t capacity);
  void moderate_cq(Cq& cq, uint16_t count, uint16_t microseconds);
  void destroy_cq(Cq* cq);

  Srq* create_srq(const SrqInit& init);
  Qpn srq_number(const Srq& srq);
  // Moves waiting WQEs to `ring`, as resize_cq does. The caller keeps posters out.
  void resize_srq(Srq& srq, const urocedv_ring& ring);
  void set_srq_limit(Srq& srq, uint32_t limit);
  uint32_t srq_limit(Srq& srq);
  void destroy_srq(Srq* srq);

  // `inode_fd` is -1 for a domain that only this process has.
  Xrcd* open_xrcd(int inode_fd, int flags);
  void close_xrcd(Xrcd* xrcd);

  Qp* create_qp(const QpInit& init);
  // Another handle to an XRC target, which any process of the domain may have made.
  Qp* open_qp(const QpInit& init, Qpn number);
  Qpn qp_number(const Qp& qp);
  // Applies the members that `mask` names. The provider has checked them for a QP in state `from`;
  // fails with EINVAL if the device has since moved it, unless the move is to RESET or ERR.
  // A move to RESET zeroes the QP's doorbell records, so the caller keeps posters out.
  void modify_qp(Qp& qp, ibv_qp_state from, const ibv_qp_attr& attr, int mask);
  // All but `cap`.
  ibv_qp_attr query_qp(Qp& qp);
  // A reset or destroyed QP gives back an SRQ's WQE that it was filling, as a flushed CQE.
  void destroy_qp(Qp* qp);

  void attach_multicast(Qp& qp, const Gid& group);
  void detach_multicast(Qp& qp, const Gid& group);

  // Returns the number that UD WQEs carry.
  uint32_t create_ah(uint32_t port, Pd pd, const ibv_ah_attr& attr);
  void destroy_ah(uint32_t number);

 private:
  std::unique_ptr<Engine> engine_;
};

// The data path. These may be called with the provider's own queue locks held.

// The QP's state, which the device may change at any time. Valid until the QP is destroyed.
const std::atomic<ibv_qp_state>& qp_state(const Qp& qp) noexcept;
// Runs the device after the send doorbell record has moved. A receive needs no ring, unless
// qp_state() reads ERR after its doorbell record has moved: then this flushes it.
void ring(Qp& qp) noexcept;
// How many cache lines that needs, from the start of the Qp.
constexpr size_t kRingLines = 4;
// Runs the device for a poller that has found the CQ empty.
void progress(Cq& cq) noexcept;

// Some of a Nic's lanes. They last as long as it does.
struct Lanes {
  Engine* engine;
  uint32_t mask;
};
// Returns the CQ's lanes. They go to the progress thread, unless the caller `will_await` them.
Lanes arm(Cq& cq, bool solicited_only, bool will_await) noexcept;
// Runs the lanes until `is_over()`, which may be as slow as a system call. If that takes `limit`,
// it leaves them to the progress thread and returns false.
bool await(Lanes lanes, Nanos limit, const std::function<bool()>& is_over) noexcept;

}  // namespace uroce::device
