// The GID queries have no op: the library makes the kernel's ioctl, and reads sysfs if that fails,
// which takes a hundred times as long here.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

namespace uroce::provider {

struct Context;

// Returns 0 or an errno, which is ENOTTY for any other command.
int answer_gid_query(Context& context, ib_uverbs_ioctl_hdr& command) noexcept;

}  // namespace uroce::provider
