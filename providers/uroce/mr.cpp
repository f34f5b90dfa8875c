// Memory regions and windows.
#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "providers/uroce/address_space.h"
#include "providers/uroce/driver.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

constexpr uint32_t kRemoteWrites = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kKnownAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteWrites | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
                                  IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                                  abi::kAccessFlushGlobal | abi::kAccessFlushPersistent;

uint32_t checked_access(uint32_t given) {
  const uint32_t access = given & ~IBV_ACCESS_OPTIONAL_RANGE;
  check_flags("access", access, kKnownAccess);
  if ((access & abi::kAccessFlushPersistent) != 0)
    fail(EOPNOTSUPP, "the device cannot make memory persistent");
  if ((access & kRemoteWrites) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    fail(EINVAL, "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE as well");
  }
  return access;
}

// Gives a region of the application's memory its place.
void locate(device::Region& region, void* address, size_t length, uint64_t iova) {
  region.memory = static_cast<std::byte*>(address);
  region.length = length;
  region.iova = (region.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
  if (length > UINT64_MAX - region.iova ||
      length > UINTPTR_MAX - reinterpret_cast<uintptr_t>(address)) {
    fail(EINVAL, "{} bytes at {:#x} wrap round the address space", length, iova);
  }
  if (explaining()) warn_of_misplaced_iova(region);
}

void check_memory(const device::Region& region) {
  if ((region.access & IBV_ACCESS_ON_DEMAND) != 0) return;
  check_mapped(region.memory, region.length, (region.access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

void index_region(Context& context, const Mr& mr) {
  if ((mr.region.access & IBV_ACCESS_ON_DEMAND) != 0 || explaining()) {
    context.driver.regions.set(mr.lkey, mr.region);
  } else {
    context.driver.regions.erase(mr.lkey);
  }
}

Mr* register_region(ibv_pd* pd, const device::Region& region) {
  Context& context = context_of(pd->context);
  auto mr = context.create<Mr>();
  mr->pd = mr->domain.reset(&live<Pd>(pd));
  mr->handle = context.index_of(*mr);
  mr->addr = region.memory;
  mr->length = static_cast<size_t>(region.length);
  mr->region = region;
  mr->region.pd = mr->domain->number;
  mr->lkey = mr->rkey = raw(context.nic().register_region(mr->region));
  try {
    index_region(context, *mr);
  } catch (...) {
    retire(*mr);
    throw;
  }
  return mr.release();
}

Mr* register_memory(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  device::Region region{.access = checked_access(access)};
  locate(region, address, length, iova);
  check_memory(region);
  Mr* mr = register_region(pd, region);
  abi::keep_forkable(*mr, address, length, access);
  return mr;
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return make_verb("ibv_reg_mr",
                   [&] { return register_memory(pd, address, length, iova, access); });
}

ibv_mr* reg_mr_ex(ibv_pd* pd, abi::MrInitAttr* attr) {
  return make_verb("ibv_reg_mr_ex", [&] {
    using Attr = abi::MrInitAttr;
    check_flags("comp_mask", attr->comp_mask, Attr::kHasAddr | Attr::kHasIova, EOPNOTSUPP);
    if ((attr->comp_mask & Attr::kHasAddr) == 0) fail(EINVAL, "comp_mask does not name addr");
    const uint64_t iova = (attr->comp_mask & Attr::kHasIova) != 0
                              ? attr->iova
                              : reinterpret_cast<uintptr_t>(attr->addr);
    return register_memory(pd, attr->addr, attr->length, iova, attr->access);
  });
}

ibv_mr* alloc_null_mr(ibv_pd* pd) {
  return make_verb("ibv_alloc_null_mr", [&] {
    Mr* mr = register_region(
        pd, {.length = UINT64_MAX, .access = IBV_ACCESS_LOCAL_WRITE, .is_null = true});
    mr->kind = Mr::kSpecial;
    return mr;
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* handle, uint64_t offset, size_t length, unsigned access) {
  return make_verb("ibv_reg_dm_mr", [&] {
    Dm& dm = context_of(pd->context).get<Dm>(handle);
    if ((access & IBV_ACCESS_ZERO_BASED) == 0) fail(EINVAL, "it needs IBV_ACCESS_ZERO_BASED");
    check_range("dm_offset", offset, 0, dm.memory.size());
    check_range("length", length, 0, dm.memory.size() - offset);
    Mr* mr = register_region(
        pd,
        {.memory = dm.memory.as() + offset, .length = length, .access = checked_access(access)});
    mr->kind = Mr::kSpecial;
    mr->addr = nullptr;
    mr->dm.reset(&dm);
    return mr;
  });
}

int rereg_mr(ibv_mr* handle, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  return verb("ibv_rereg_mr", [&] {
    Context& context = context_of(handle->context);
    Mr& mr = live<Mr>(handle);
    Pd& domain = (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? context.get<Pd>(pd) : *mr.domain.get();
    const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;

    device::Region region = mr.region;
    region.pd = domain.number;
    if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) region.access = checked_access(access);
    if (moves) {
      locate(region, address, length, reinterpret_cast<uintptr_t>(address));
    } else if (((region.access ^ mr.region.access) & IBV_ACCESS_ZERO_BASED) != 0) {
      locate(region, region.memory, region.length, reinterpret_cast<uintptr_t>(region.memory));
    }
    check_memory(region);
    context.nic().change_region(Key{mr.lkey}, region);

    mr.region = region;
    mr.domain.reset(&domain);
    index_region(context, mr);
    if (moves) abi::keep_forkable_after_move(mr, address, length);
  });
}

// The device goes through the process's page tables, so to prefetch is to fault the pages in.
void prefetch(Context& context, const Pd& pd, ibv_advise_mr_advice advice, const ibv_sge& range) {
  const auto region = context.driver.regions.find(range.lkey);
  if (!region || (region->access & IBV_ACCESS_ON_DEMAND) == 0) {
    fail(EFAULT, "L_Key {:#x} names no on-demand MR", range.lkey);
  }
  const bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  if (region->pd != pd.number) fail(EPERM, "L_Key {:#x} belongs to another PD", range.lkey);
  if (write && (region->access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    fail(EPERM, "L_Key {:#x} does not allow writes", range.lkey);
  }
  std::byte* memory = translate(*region, range.addr, range.length);
  if (memory == nullptr) fail(EFAULT, "{} bytes at {:#x} leave the MR", range.length, range.addr);
  check_mapped(memory, range.length, write);
  if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) return;
  // Advice is best effort.
  const size_t lead = reinterpret_cast<uintptr_t>(memory) % getpagesize();
  madvise(memory - lead, range.length + lead, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

int advise_mr(ibv_pd* handle, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* ranges,
              uint32_t count) {
  return verb("ibv_advise_mr", [&] {
    Context& context = context_of(handle->context);
    context.driver.check_not_inherited();
    const Pd& pd = live<Pd>(handle);
    check_flags("flags", flags, IBV_ADVISE_MR_FLAG_FLUSH);
    if (static_cast<uint32_t>(advice) > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) {
      fail(EOPNOTSUPP, "the advice is unknown");
    }
    for (const ibv_sge& range : std::span(ranges, count)) prefetch(context, pd, advice, range);
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return make_verb("ibv_alloc_mw", [&] {
    check_range("the type", type, IBV_MW_TYPE_1, IBV_MW_TYPE_2);
    Context& context = context_of(pd->context);
    auto mw = context.create<Mw>();
    mw->pd = mw->domain.reset(&live<Pd>(pd));
    mw->handle = context.index_of(*mw);
    mw->type = type;
    mw->key = context.nic().allocate_window(mw->domain->number, type);
    mw->rkey = raw(mw->key);
    return mw.release();
  });
}

}  // namespace

void retire(Mr& mr) {
  Context& context = context_of(mr.context);
  context.nic().release_key(Key{mr.lkey});
  context.driver.regions.erase(mr.lkey);
}

void retire(Mw& mw) { context_of(mw.context).nic().release_key(mw.key); }

void add_mr_ops(abi::Ops& ops) {
  ops.reg_mr = reg_mr;
  ops.reg_mr_ex = reg_mr_ex;
  ops.alloc_null_mr = alloc_null_mr;
  ops.reg_dm_mr = reg_dm_mr;
  ops.rereg_mr = rereg_mr;
  ops.advise_mr = advise_mr;
  ops.alloc_mw = alloc_mw;
  ops.dereg_mr = [](ibv_mr* mr) { return destroy<Mr>("ibv_dereg_mr", mr); };
  ops.dealloc_mw = [](ibv_mw* mw) { return destroy<Mw>("ibv_dealloc_mw", mw); };
}

}  // namespace uroce::provider
