// Device memory. The device lives in the process, so this is the process's memory too.
#include <unistd.h>

#include <bit>
#include <cstring>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

// Hardware copies whole words.
constexpr uint64_t kWord = 4;

int check_copy(const char* name, const Dm& dm, uint64_t offset, size_t length) {
  const size_t size = dm.memory.size();
  if (offset > size || length > size - offset) {
    return refuse(name, EFAULT, "{} bytes at offset {} leave a buffer of {}", length, offset, size);
  }
  if (offset % kWord != 0 || length % kWord != 0) {
    return refuse(name, EINVAL, "the offset and the length must be multiples of {}", kWord);
  }
  return 0;
}

int copy_to_dm(ibv_dm* handle, uint64_t offset, const void* from, size_t length) {
  const Dm& dm = *static_cast<Dm*>(handle);
  if (const int error = check_copy("ibv_memcpy_to_dm", dm, offset, length)) return error;
  std::memcpy(dm.memory.as() + offset, from, length);
  return 0;
}

int copy_from_dm(void* to, ibv_dm* handle, uint64_t offset, size_t length) {
  const Dm& dm = *static_cast<Dm*>(handle);
  if (const int error = check_copy("ibv_memcpy_from_dm", dm, offset, length)) return error;
  std::memcpy(to, dm.memory.as() + offset, length);
  return 0;
}

ibv_dm* alloc_dm(ibv_context* handle, ibv_alloc_dm_attr* attr) {
  return make_verb("ibv_alloc_dm", [&] {
    check_flags("comp_mask", attr->comp_mask, 0);
    check_range("length", attr->length, 1, Dm::kTotalSize);
    check_range("log_align_req", attr->log_align_req, 0, std::countr_zero<unsigned>(getpagesize()));
    Context& context = context_of(handle);
    const size_t left = Dm::kTotalSize - context.driver.dm_allocated;
    if (attr->length > left) fail(ENOMEM, "only {} bytes of device memory are left", left);
    auto dm = context.create<Dm>();
    dm->memory = Mapping::anonymous(attr->length);
    dm->comp_mask = IBV_DM_MASK_HANDLE;
    dm->handle = context.index_of(*dm);
    context.driver.dm_allocated += attr->length;
    return dm.release();
  });
}

}  // namespace

// A freed buffer keeps these, and has a size of 0.
Dm::Dm() : ibv_dm{.memcpy_to_dm = copy_to_dm, .memcpy_from_dm = copy_from_dm} {}

void retire(Dm& dm) { context_of(dm.context).driver.dm_allocated -= dm.memory.size(); }

void add_dm_ops(abi::Ops& ops) {
  ops.alloc_dm = alloc_dm;
  ops.free_dm = [](ibv_dm* dm) { return destroy<Dm>("ibv_free_dm", dm); };
}

}  // namespace uroce::provider
