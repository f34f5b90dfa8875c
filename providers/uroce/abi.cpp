#include "providers/uroce/abi.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/error.h"

extern "C" {
int ibv_dontfork_range(void* base, size_t size);
int ibv_dofork_range(void* base, size_t size);
}

namespace uroce::provider::abi {
namespace {

constexpr int kOldestAbi = 34;
constexpr int kNewestAbi = 199;
// Bounds on what grows from release to release.
constexpr size_t kMaxOps = 256;
constexpr size_t kMaxContextSize = 4096;

// The structs below are the same in every release. Each has room to grow at its end.
struct MatchEntry {
  static constexpr uint8_t kModalias = 2;
  void* data;
  union {
    const char* pattern;
    uint64_t driver_id;
  };
  uint16_t vendor, part;
  uint8_t kind;
};

struct Device;
struct DriverOps {
  const char* name;
  uint32_t min_kernel_abi, max_kernel_abi;
  const MatchEntry* match_table;
  void *static_providers, *match_device;
  void* (*alloc_context)(ibv_device*, int cmd_fd, void*);  // returns the library's verbs_context
  void* import_context;
  Device* (*alloc_device)(void* sysfs_device);
  void (*free_device)(Device*);
  void* room[8];
};

struct Device {
  ibv_device device;
  const DriverOps* ops;
  int references;
  void* room[32];
};

using Table = std::array<void*, kMaxOps>;

struct Library {
  void* (*alloc_context)(ibv_device*, int cmd_fd, size_t size, size_t offset, uint32_t driver_id);
  void (*set_ops)(void* verbs_context, const Table*);
  void (*uninit_context)(void* verbs_context);
  ibv_mr* (*reg_mr_ex)(ibv_pd*, MrInitAttr*);  // null before release 59
  size_t extended_mark;                        // where ibv_qp_to_qp_ex looks
  OpenDevice* open;
} library;

[[noreturn]] void refuse(std::string_view reason) {
  throw SetupError(EOPNOTSUPP,
                   fmt::format("cannot work with this libibverbs: {}. Use rdma-core 44 to 65, or "
                               "a newer uroce",
                               reason));
}

template <typename Function>
bool find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread, and the application's to read
  return function != nullptr;
}

template <typename Function>
void require(Function*& function, const char* name) {
  if (!find(function, name)) refuse(fmt::format("it has no {}", name));
}

// verbs_context grows at its front, so only its own size says where the library's starts.
std::byte* start_of(ibv_context* context) {
  return reinterpret_cast<std::byte*>(context + 1) - verbs_get_ctx(context)->sz;
}

// Leaves room in front as well, in case our verbs_context is longer than the library's.
ibv_context* allocate(ibv_device* device, int cmd_fd, size_t extra) {
  constexpr size_t kFront = sizeof(verbs_context);
  auto* block = static_cast<std::byte*>(
      library.alloc_context(device, cmd_fd, kFront + kMaxContextSize + extra, kFront, 0));
  if (block == nullptr) fail_errno("allocate a context");
  for (size_t at = 0; at + sizeof(ibv_context) <= kMaxContextSize; at += sizeof(void*)) {
    auto* context = reinterpret_cast<ibv_context*>(block + kFront + at);
    if (context->device == device && context->abi_compat == __VERBS_ABI_IS_EXTENDED &&
        start_of(context) == block + kFront) {
      return context;
    }
  }
  library.uninit_context(block + kFront);
  std::free(block);
  refuse("its verbs_context has an unknown layout");
}

size_t probe_called;

template <size_t kSlot>
void* probe() {
  probe_called = kSlot;
  return nullptr;
}

template <size_t... kSlots>
Table make_probes(std::index_sequence<kSlots...>) {
  return {reinterpret_cast<void*>(&probe<kSlots>)...};
}

// Opens a scratch context whose ops are all different probes, and sees where each one turns up.
class Placement {
 public:
  Placement() : scratch_(allocate(&device_.device, -1, 0)) {
    library.set_ops(start_of(scratch_), &probes_);
    // Opening it makes the library wire up the entry points that it keeps for itself.
    ops_.alloc_context = [](ibv_device* device, int, void*) -> void* {
      return start_of(reinterpret_cast<ScratchDevice*>(device)->context);
    };
    device_.context = scratch_;
    ibv_open_device(&device_.device);
  }
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement() { free_context(scratch_); }

  ibv_context* scratch() const { return scratch_; }
  const Table& table() const { return table_; }

  // For an op that the library copies to a public member.
  template <typename Op, typename Member>
  void by_member(const char* name, Op* op, Member* member) {
    const auto* found = std::find(probes_.begin(), probes_.end(), reinterpret_cast<void*>(member));
    put(name, op, found - probes_.begin());
  }

  // For an op that only its entry point reaches.
  template <typename Op, typename Call>
  void by_call(const char* name, Op* op, Call call) {
    probe_called = kMaxOps;
    call();
    put(name, op, probe_called);
  }

 private:
  struct ScratchDevice : Device {
    ibv_context* context;
  };

  template <typename Op>
  void put(const char* name, Op* op, size_t slot) {
    if (slot >= kMaxOps || table_[slot] != nullptr) {
      refuse(fmt::format("its {} op cannot be found", name));
    }
    table_[slot] = reinterpret_cast<void*>(op);
  }

  const Table probes_ = make_probes(std::make_index_sequence<kMaxOps>());
  Table table_{};
  DriverOps ops_{};
  ScratchDevice device_{{.ops = &ops_, .references = 1}};
  ibv_context* scratch_;
};

void place_by_members(Placement& placement, const Ops& ops) {
  const verbs_context& context = *verbs_get_ctx(placement.scratch());
  // clang-format off
#define BASIC(op) placement.by_member(#op, ops.op, context.context.ops.op)
#define COMPAT(op) placement.by_member(#op, ops.op, context.context.ops._compat_##op)
#define EXTENDED(op) placement.by_member(#op, ops.op, context.op)
  BASIC(alloc_mw); BASIC(bind_mw); BASIC(dealloc_mw); BASIC(poll_cq); BASIC(req_notify_cq);
  BASIC(post_srq_recv); BASIC(post_send); BASIC(post_recv);

  COMPAT(async_event); COMPAT(alloc_pd); COMPAT(dealloc_pd); COMPAT(reg_mr); COMPAT(rereg_mr);
  COMPAT(dereg_mr); COMPAT(create_cq); COMPAT(resize_cq); COMPAT(destroy_cq); COMPAT(cq_event);
  COMPAT(create_srq); COMPAT(modify_srq); COMPAT(query_srq); COMPAT(destroy_srq);
  COMPAT(create_qp); COMPAT(modify_qp); COMPAT(query_qp); COMPAT(destroy_qp); COMPAT(create_ah);
  COMPAT(destroy_ah); COMPAT(attach_mcast); COMPAT(detach_mcast);

  EXTENDED(query_device_ex); EXTENDED(query_rt_values); EXTENDED(alloc_parent_domain);
  EXTENDED(alloc_td); EXTENDED(dealloc_td); EXTENDED(open_xrcd); EXTENDED(close_xrcd);
  EXTENDED(alloc_null_mr); EXTENDED(advise_mr); EXTENDED(alloc_dm); EXTENDED(free_dm);
  EXTENDED(reg_dm_mr); EXTENDED(modify_cq); EXTENDED(create_srq_ex); EXTENDED(get_srq_num);
  EXTENDED(create_qp_ex); EXTENDED(open_qp);
#undef BASIC
#undef COMPAT
#undef EXTENDED
  // clang-format on
}

void place_by_calls(Placement& placement, const Ops& ops) {
  ibv_context* scratch = placement.scratch();
  ibv_port_attr port{};
  ibv_cq_init_attr_ex cq{};
  ibv_pd pd{.context = scratch};
  MrInitAttr mr{.access = IBV_ACCESS_ON_DEMAND};
  placement.by_call("query_port", ops.query_port, [&] { ibv_query_port(scratch, 1, &port); });
  placement.by_call("create_cq_ex", ops.create_cq_ex, [&] { ibv_create_cq_ex(scratch, &cq); });
  if (library.reg_mr_ex != nullptr) {
    placement.by_call("reg_mr_ex", ops.reg_mr_ex, [&] { library.reg_mr_ex(&pd, &mr); });
  }
  placement.by_call("free_context", ops.free_context, [&] { ibv_close_device(scratch); });
}

constexpr uint32_t kExtendedMark = 2;
constexpr size_t kWrFlushOffset = offsetof(ibv_qp_ex, wr_atomic_write) + sizeof(void*);

template <typename T>
void write_at(QpHead& qp, size_t offset, T value) {
  std::memcpy(reinterpret_cast<std::byte*>(&qp) + offset, &value, sizeof value);
}

// The mark follows ibv_qp_ex, which grows at its end.
size_t find_extended_mark() {
  for (size_t offset = kWrFlushOffset; offset < sizeof(QpHead); offset += sizeof kExtendedMark) {
    std::array<QpHead, 2> qp{};  // the second catches a read past the first
    write_at(qp[0], offset, kExtendedMark);
    if (ibv_qp_to_qp_ex(qp.data()) != nullptr) return offset;
  }
  refuse("its ibv_qp_ex has an unknown layout");
}

constexpr MatchEntry kMatches[] = {
    {.pattern = "rdma_device:Nuroce*", .kind = MatchEntry::kModalias}, {}};

constexpr DriverOps kDriver{
    .name = "uroce",
    .max_kernel_abi = UINT32_MAX,
    .match_table = kMatches,
    .alloc_context = [](ibv_device* device, int cmd_fd, void*) -> void* {
      ibv_context* context = library.open(device, cmd_fd);
      return context != nullptr ? start_of(context) : nullptr;
    },
    .alloc_device = [](void*) { return static_cast<Device*>(std::calloc(1, sizeof(Device))); },
    .free_device = [](Device* device) { std::free(device); },
};

}  // namespace

void register_driver(OpenDevice* open) {
  require(library.alloc_context, "_verbs_init_and_alloc_context");
  require(library.set_ops, "verbs_set_ops");
  require(library.uninit_context, "verbs_uninit_context");
  find(library.reg_mr_ex, "ibv_reg_mr_ex");
  library.extended_mark = find_extended_mark();
  library.open = open;
  for (int abi = kOldestAbi; abi <= kNewestAbi; ++abi) {
    void (*add)(const DriverOps*) = nullptr;
    if (find(add, fmt::format("verbs_register_driver_{}", abi).c_str())) return add(&kDriver);
  }
  refuse("it has no verbs_register_driver");
}

bool drives(const ibv_device* device) {
  return reinterpret_cast<const Device*>(device)->ops == &kDriver;
}

ibv_context* make_context(ibv_device* device, int cmd_fd, const Ops& ops, size_t extra) {
  ibv_context* context = allocate(device, cmd_fd, extra);
  try {
    Placement placement;
    place_by_members(placement, ops);
    place_by_calls(placement, ops);
    library.set_ops(start_of(context), &placement.table());
  } catch (...) {
    free_context(context);
    throw;
  }
  return context;
}

void free_context(ibv_context* context) {
  std::byte* start = start_of(context);
  library.uninit_context(start);
  std::free(start - sizeof(verbs_context));
}

bool has_wr_flush() { return library.extended_mark > kWrFlushOffset; }

void mark_extended(QpHead& qp, WrFlush* wr_flush) {
  if (has_wr_flush()) write_at(qp, kWrFlushOffset, wr_flush);
  write_at(qp, library.extended_mark, kExtendedMark);
}

void keep_forkable(MrHead& mr, void* address, size_t length, int access) {
  if ((access & IBV_ACCESS_ON_DEMAND) == 0) ibv_dofork_range(address, length);
  // The library hides no on-demand region, so ibv_dereg_mr will not try to reveal this one.
  mr.library_access = IBV_ACCESS_ON_DEMAND;
}

void keep_forkable_after_move(MrHead& mr, void* address, size_t length) {
  // ibv_rereg_mr has hidden the new range, and is about to reveal the old one.
  ibv_dofork_range(address, length);
  ibv_dontfork_range(mr.addr, mr.length);
}

}  // namespace uroce::provider::abi
