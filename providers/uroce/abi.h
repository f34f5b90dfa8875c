// All that the plugin knows of libibverbs' private ABI. That ABI has no installed header and moves
// between releases, so whatever moves is found at run time by probing the library.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace uroce::provider::abi {

// Values that are newer than the oldest verbs.h that the plugin builds with.
constexpr uint32_t kAccessFlushGlobal = 1U << 8;
constexpr uint32_t kAccessFlushPersistent = 1U << 9;
constexpr uint64_t kDeviceFlushGlobal = uint64_t{1} << 38;
constexpr uint64_t kDeviceAtomicWrite = uint64_t{1} << 40;
constexpr uint32_t kOdpFlush = 1U << 6;
constexpr uint32_t kOdpAtomicWrite = 1U << 7;
constexpr uint64_t kQpExWithFlush = 1U << 11;
constexpr uint32_t kWcFlush = 8;
using WrFlush = void(ibv_qp_ex*, uint32_t rkey, uint64_t remote_addr, size_t length,
                     uint8_t placement, uint8_t selectivity);

// The start of ibv_mr_init_attr.
struct MrInitAttr {
  enum : uint64_t { kHasIova = 1, kHasAddr = 2 };
  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
};

// The library, and programs built on newer headers, look past the end of these public structs.
struct QpHead : ibv_qp {
  alignas(8) std::byte room[384];
};
struct CqHead : ibv_cq {
  alignas(8) std::byte room[256];
};
struct MrHead : ibv_mr {
  enum Kind : int { kOrdinary, kSpecial };
  Kind kind;  // the library neither re-registers a special one, nor minds its pages at fork
  int library_access;
  std::byte room[16];
};

inline ibv_qp_ex* extended(ibv_qp* qp) { return reinterpret_cast<ibv_qp_ex*>(qp); }
inline ibv_cq_ex* extended(ibv_cq* cq) { return reinterpret_cast<ibv_cq_ex*>(cq); }

// The ops that the plugin has. The library answers the others with EOPNOTSUPP.
struct Ops {
  void (*free_context)(ibv_context*);
  void (*async_event)(ibv_context*, ibv_async_event*);
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(verbs_context::query_device_ex) query_device_ex;
  decltype(verbs_context::query_rt_values) query_rt_values;

  ibv_pd* (*alloc_pd)(ibv_context*);
  int (*dealloc_pd)(ibv_pd*);
  decltype(verbs_context::alloc_parent_domain) alloc_parent_domain;
  decltype(verbs_context::alloc_td) alloc_td;
  decltype(verbs_context::dealloc_td) dealloc_td;
  decltype(verbs_context::open_xrcd) open_xrcd;
  decltype(verbs_context::close_xrcd) close_xrcd;

  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, uint64_t, int);
  ibv_mr* (*reg_mr_ex)(ibv_pd*, MrInitAttr*);
  int (*rereg_mr)(ibv_mr*, int, ibv_pd*, void*, size_t, int);
  int (*dereg_mr)(ibv_mr*);
  decltype(verbs_context::alloc_null_mr) alloc_null_mr;
  decltype(verbs_context::advise_mr) advise_mr;
  decltype(verbs_context::alloc_dm) alloc_dm;
  decltype(verbs_context::free_dm) free_dm;
  decltype(verbs_context::reg_dm_mr) reg_dm_mr;
  decltype(ibv_context_ops::alloc_mw) alloc_mw;
  decltype(ibv_context_ops::bind_mw) bind_mw;
  decltype(ibv_context_ops::dealloc_mw) dealloc_mw;

  ibv_cq* (*create_cq)(ibv_context*, int, ibv_comp_channel*, int);
  int (*resize_cq)(ibv_cq*, int);
  int (*destroy_cq)(ibv_cq*);
  void (*cq_event)(ibv_cq*);
  decltype(verbs_context::create_cq_ex) create_cq_ex;
  decltype(verbs_context::modify_cq) modify_cq;
  decltype(ibv_context_ops::poll_cq) poll_cq;
  decltype(ibv_context_ops::req_notify_cq) req_notify_cq;

  ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
  int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
  int (*query_srq)(ibv_srq*, ibv_srq_attr*);
  int (*destroy_srq)(ibv_srq*);
  decltype(verbs_context::create_srq_ex) create_srq_ex;
  decltype(verbs_context::get_srq_num) get_srq_num;
  decltype(ibv_context_ops::post_srq_recv) post_srq_recv;

  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  int (*destroy_qp)(ibv_qp*);
  decltype(verbs_context::create_qp_ex) create_qp_ex;
  decltype(verbs_context::open_qp) open_qp;
  decltype(ibv_context_ops::post_send) post_send;
  decltype(ibv_context_ops::post_recv) post_recv;

  ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
  int (*destroy_ah)(ibv_ah*);
  int (*attach_mcast)(ibv_qp*, const ibv_gid*, uint16_t);
  int (*detach_mcast)(ibv_qp*, const ibv_gid*, uint16_t);
};

// Called for ibv_open_device. It owns `cmd_fd`, and returns null with errno set on failure.
using OpenDevice = ibv_context*(ibv_device* device, int cmd_fd) noexcept;

// Offers to drive the devices whose names start with "uroce". Throws SetupError.
void register_driver(OpenDevice* open);
// Whether the library gave the device to this plugin.
bool drives(const ibv_device* device);

// Makes a context that calls `ops` and has `extra` zeroed bytes directly after it. Takes `cmd_fd`
// even if it fails. Throws SetupError if an op cannot be placed. One call at a time.
ibv_context* make_context(ibv_device* device, int cmd_fd, const Ops& ops, size_t extra);
// Also closes cmd_fd and async_fd.
void free_context(ibv_context* context);

// Whether this library's ibv_qp_ex has wr_flush.
bool has_wr_flush();
// Makes ibv_qp_to_qp_ex accept the QP, and sets its wr_flush if it has one.
void mark_extended(QpHead& qp, WrFlush* wr_flush);

// After ibv_fork_init the library hides registered pages from children, for the sake of pinning.
// Nothing is pinned here, and a child needs the heap that shares those pages, so these undo it.
void keep_forkable(MrHead& mr, void* address, size_t length, int access);
void keep_forkable_after_move(MrHead& mr, void* address, size_t length);

}  // namespace uroce::provider::abi
