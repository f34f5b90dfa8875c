// Loading the plugin, and opening and closing a device.
#include <rdma/ib_user_verbs.h>

#include <cstring>

#include "host/client/client.h"
#include "providers/uroce/driver.h"
#include "providers/uroce/gid_query.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

// ibv_create_comp_channel has no op: the library writes the kernel's command to cmd_fd.
void create_comp_channel(Context& context, const void* bytes, size_t size) {
  struct {
    ib_uverbs_cmd_hdr header;
    ib_uverbs_create_comp_channel body;
  } command{};
  if (size == sizeof command) std::memcpy(&command, bytes, size);
  if (command.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) {
    fail(EOPNOTSUPP, "the device takes no other kernel command");
  }
  context.driver.check_not_inherited();
  std::erase_if(context.channels, [](const auto& channel) { return channel->reader() < 0; });
  context.channels.reserve(context.channels.size() + 1);
  context.channels.push_back(std::make_shared<EventQueue>(EventQueue::kCompletionWords));
  reinterpret_cast<ib_uverbs_create_comp_channel_resp*>(command.body.response)->fd =
      context.channels.back()->reader();
}

constexpr uroce_fd_ops kCommandOps{
    .write = [](void* context, int, const void* bytes, size_t size) -> ssize_t {
      const int error = verb("ibv_create_comp_channel", [&] {
        create_comp_channel(*static_cast<Context*>(context), bytes, size);
      });
      return error == 0 ? static_cast<ssize_t>(size) : -1;
    },
    // Or the library would write to, and close, whatever file gets the number next.
    .closed = [](void* context, int) { static_cast<Context*>(context)->handle()->cmd_fd = -1; },
    .ioctl =
        [](void* context, ib_uverbs_ioctl_hdr* command) {
          return answer_gid_query(*static_cast<Context*>(context), *command);
        },
};

// While it makes a context, the library tries an ioctl. An emulator's answer would mislead it.
constexpr uroce_fd_ops kOpeningOps{};

void claim_node(int cmd_fd, const uroce_fd_ops& ops, Context* context) {
  errno = find_claim()(cmd_fd, &ops, context);
  if (errno != 0) fail_errno("claim the device node");
}

void on_async_event_read(ibv_context* handle, ibv_async_event*) {
  if (!is_inherited(handle)) context_of(handle).async.refill();
}

// As the kernel would, when a context is closed. No acknowledgement is waited for.
template <typename T>
void destroy_all(Context& context, Pool<T>& pool) {
  // A second pass gets the PDs that parent domains were using.
  for (int pass = 0; pass < 2; ++pass) {
    pool.for_each(context.handle(), [&](T& object) {
      if (object.users > 0) return;
      if (!context.driver.inherited()) retire(object);
      pool.reclaim(object);
    });
  }
}

void free_context(ibv_context* handle) {
  // If the device cannot let go of an object, the context stays: it may yet be sent events.
  verb("ibv_close_device", [&] {
    Context& context = context_of(handle);
    Driver& driver = context.driver;
    if (explaining() && !driver.inherited()) warn_of_leaks(context, "the device is closed");
    driver.for_each_pool([&](auto& pool) { destroy_all(context, pool); });
    for (std::byte* buffer : context.buffers) {
      // Another context may have it registered, and then it stays.
      if (!driver.inherited())
        verb("urocedv_free_buf", [&] { driver.nic().free_mappable(buffer); });
    }
    driver.remove(context);
    find_claim()(handle->cmd_fd, nullptr, nullptr);
    if (!driver.inherited()) handle->async_fd = context.async.release_reader();
    context.~Context();
    abi::free_context(handle);
    driver.release_if_idle();
  });
}

abi::Ops all_ops() {
  abi::Ops ops{.free_context = free_context, .async_event = on_async_event_read};
  for (const auto add :
       {add_query_ops, add_domain_ops, add_mr_ops, add_dm_ops, add_address_ops, add_cq_ops,
        add_poll_ops, add_srq_ops, add_qp_ops, add_qp_state_ops, add_post_ops}) {
    add(ops);
  }
  return ops;
}

void make_context(ibv_context* handle, Driver& driver) {
  const auto ports = driver.nic().ports();
  const uint32_t port = host::port_index(handle->device->name).value_or(UINT32_MAX);
  if (port >= ports.size()) fail(ENODEV, "{} is not a uroce device", handle->device->name);
  auto* context = new (handle + 1) Context{driver, port, ports[port].guid};
  handle->async_fd = context->async.reader();
  handle->num_comp_vectors = kCompletionVectors;
  try {
    claim_node(handle->cmd_fd, kCommandOps, context);
    driver.add(*context);
  } catch (...) {
    context->~Context();
    throw;
  }
}

ibv_context* open_device(ibv_device* device, int cmd_fd) noexcept {
  return make_verb("ibv_open_device", [&] {
    Fd command = Fd::for_program(cmd_fd);
    const auto settings = host::Settings::from_environment();
    // The ops are chosen by it, so it stays as it is while any context is open.
    if (!Driver::exists()) set_explaining(settings.options.explain);
    claim_node(cmd_fd, kOpeningOps, nullptr);
    ibv_context* handle = abi::make_context(device, command.release(), all_ops(), sizeof(Context));
    Driver* driver = nullptr;
    try {
      driver = &Driver::acquire(settings);
      make_context(handle, *driver);
    } catch (...) {
      abi::free_context(handle);
      if (driver != nullptr) driver->release_if_idle();
      throw;
    }
    return handle;
  });
}

// Without the shim no device can be ours, so the plugin stays out of the process altogether.
[[gnu::constructor]] void load() {
  if (find_claim() == nullptr) return;
  verb("ibv_get_device_list", [] {
    abi::register_driver(open_device);
    Driver::watch_forks();
  });
}

// The plugin is never unloaded, so this runs at exit, after the application's own destructors.
[[gnu::destructor]] void unload() { Driver::on_exit(); }

}  // namespace
}  // namespace uroce::provider
