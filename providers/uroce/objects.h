// The objects that have no queue. Each extends the struct that the application holds.
#pragma once

#include "common/mapping.h"
#include "device/commands.h"
#include "device/limits.h"
#include "providers/uroce/abi.h"
#include "providers/uroce/pool.h"

namespace uroce::provider {

struct Td : ibv_td, Object {
  using Handle = ibv_td;
  static constexpr const char* kNoun = "thread domain";
  static constexpr uint32_t kLimit = 4096;
};

struct Pd : ibv_pd, Object {
  using Handle = ibv_pd;
  static constexpr const char* kNoun = "PD";
  static constexpr uint32_t kLimit = device::kMaxPd;

  device::Pd number = 0;
  // Only a parent domain has the rest.
  Use<Pd> base;
  Use<Td> td;
  decltype(ibv_parent_domain_init_attr::alloc) allocate = nullptr;
  decltype(ibv_parent_domain_init_attr::free) deallocate = nullptr;
  void* allocator_context = nullptr;
};

struct Xrcd : ibv_xrcd, Object {
  using Handle = ibv_xrcd;
  static constexpr const char* kNoun = "XRC domain";
  static constexpr uint32_t kLimit = 1024;

  device::Xrcd* device = nullptr;
};

struct Dm : ibv_dm, Object {
  using Handle = ibv_dm;
  static constexpr const char* kNoun = "device memory buffer";
  static constexpr uint32_t kLimit = 4096;
  static constexpr size_t kTotalSize = 4U << 20;

  Dm();

  Mapping memory;
};

struct Mr : abi::MrHead, Object {
  using Handle = ibv_mr;
  static constexpr const char* kNoun = "MR";
  static constexpr uint32_t kLimit = device::kMaxKeys / 4 * 3;

  device::Region region;
  Use<Pd> domain;
  Use<Dm> dm;
};

struct Mw : ibv_mw, Object {
  using Handle = ibv_mw;
  static constexpr const char* kNoun = "memory window";
  static constexpr uint32_t kLimit = device::kMaxKeys / 8;

  Key key{};  // as allocated; the application may change `rkey`
  Use<Pd> domain;
};

struct Ah : ibv_ah, Object {
  using Handle = ibv_ah;
  static constexpr const char* kNoun = "address handle";
  static constexpr uint32_t kLimit = device::kMaxAh;

  uint32_t number = 0;
  Use<Pd> domain;
};

}  // namespace uroce::provider
