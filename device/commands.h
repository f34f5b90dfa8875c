// The arguments of the device's commands. The provider has checked them against the limits.
#pragma once

#include <infiniband/urocedv_desc.h>
#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "common/numbers.h"

namespace uroce::device {

struct Qp;
class Cq;
class Srq;
class Xrcd;

// Told of an object's events, on any thread, with device locks held: it must not block or call
// the device. Never called once the object's destroy command has returned.
class Observer {
 public:
  virtual void on_async_event(ibv_event_type type) noexcept = 0;
  // An armed CQ has got a CQE.
  virtual void on_completion() noexcept {}

 protected:
  ~Observer() = default;
};

// Protection domains are numbers that the provider picks. 0 is none.
using Pd = uint32_t;

// Rings are the provider's memory: zeroed, 64-byte aligned, and kept until the object is destroyed.
// A send ring's stride is at least 64.

struct CqInit {
  urocedv_ring ring{};
  uint32_t capacity = 0;  // one more unconsumed CQE than this is an overrun; at most ring.count
  bool timestamps = false;
  Observer* observer = nullptr;
};

struct SrqInit {
  urocedv_ring ring{};
  Pd pd = 0;
  uint32_t queue = 0;  // returned in CQEs
  Observer* observer = nullptr;
  uint32_t port = 0;
  Xrcd* xrcd = nullptr;  // with `cq`, makes an XRC SRQ
  Cq* cq = nullptr;
};

struct QpInit {
  ibv_qp_type type{};
  uint32_t port = 0;  // an index into Host::ports()
  Pd pd = 0;
  uint32_t queue = 0;  // returned in CQEs, but for receives from an SRQ
  urocedv_ring send_ring{};
  urocedv_ring recv_ring{};  // unused with an SRQ, and on XRC
  Cq* send_cq = nullptr;
  Cq* recv_cq = nullptr;
  Srq* srq = nullptr;
  Xrcd* xrcd = nullptr;  // an XRC target has this, and no PD, ring or CQ
  Observer* observer = nullptr;
};

struct Region {
  Pd pd = 0;
  std::byte* memory = nullptr;
  uint64_t iova = 0;  // the address by which work requests name `memory`
  uint64_t length = 0;
  uint32_t access = 0;   // ibv_access_flags
  bool is_null = false;  // reads as zeros and swallows writes
};

}  // namespace uroce::device
