// XRC targets. A request goes straight to the process that has its SRQ, so a target belongs to no
// process: its state is a record in the domain's file. Each process that serves it keeps a shadow
// QP, loaded from the record before each request. Only the holder of the expected PSN writes back.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "common/mapping.h"
#include "device/engine/addresses.h"
#include "device/transport/qp.h"

namespace uroce::device {

class Lane;
struct XrcRecord;

class Xrcd {
 public:
  static const uint64_t kFileSize;
  explicit Xrcd(Fd file);

 private:
  friend class XrcTargets;

  // This process's part in one target.
  struct Target final : Observer {
    void on_async_event(ibv_event_type type) noexcept override;
    std::vector<std::unique_ptr<Qp>> handles;
    std::unique_ptr<Qp> shadow;
    uint32_t connection = 0;  // of the record, when the shadow was made
  };

  XrcRecord& record(Qpn number) const;
  bool lock(Qpn number, short type) const;
  // Null if this process has none.
  const Qp* handle(Qpn number) const;
  void forget_destroyed();

  Fd file_;  // holding it keeps the domain
  // Each process with a handle holds a read lock on the target's byte, so a death releases it.
  Fd locks_;
  Mapping records_;
  std::map<Qpn, Target> targets_;
  size_t forget_at_ = 0;
};

// The XRC objects of a process. All are on one lane.
class XrcTargets {
 public:
  explicit XrcTargets(Lane& lane) : lane_(lane) {}

  // These are called only while no lane runs.
  Xrcd* add_domain(Fd file);
  void remove_domain(Xrcd* domain);
  void add_srq(Srq& srq);
  void remove_srq(Srq& srq);
  Qp* create(const QpInit& init);
  Qp* open(const QpInit& init, Qpn number);
  static void close(Qp* handle);
  // Bring a handle up to date before it is used, and the record after it is modified.
  static void load(Qp& qp);
  static void store(const Qp& handle, int mask, const Address& address);

  void clear() { domains_.clear(); }
  void abandon() noexcept;

  // The shadow for a request, or null.
  Qp* find(const Packet& packet);
  static Verdict deliver(Qp& shadow, const Arrival& arrival);
  static void state_changed(const Qp& qp);

 private:
  Qp* add_handle(const QpInit& init, Qpn number);
  Qp* shadow_of(Xrcd& domain, Qpn number, uint32_t port);

  Lane& lane_;
  std::vector<std::unique_ptr<Xrcd>> domains_;
  std::map<Qpn, Srq*> srqs_;
};

}  // namespace uroce::device
