// The measurements that perftest cannot make. Each takes one number and returns one.
#pragma once

#include <cstdint>

namespace uroce::bench {

// Millions of sends a second, of `size` bytes, through one API: streams.cpp.
double rate_classic(uint32_t size);
double rate_inline(uint32_t size);
double rate_immediate(uint32_t size);
double rate_gather(uint32_t size);
double rate_wr(uint32_t size);
double rate_extended_cq(uint32_t size);
double rate_direct(uint32_t size);
// Millions of 8-byte sends a second.
double rate_over_qps(uint32_t qps);
double rate_over_unordered_qps(uint32_t qps);
double rate_with_mrs(uint32_t mrs);
double rate_in_threads(uint32_t threads);
double rate_all_to_all(uint32_t processes);

// Millions of requests a second, to a passive target: features.cpp.
double write_plain(uint32_t size);
double read_plain(uint32_t size);
double write_timestamped(uint32_t size);
double write_to_window(uint32_t size);
double write_on_demand(uint32_t size);
double write_to_device_memory(uint32_t size);
double write_from_null_mr(uint32_t size);
double write_moderated(uint32_t size);
double write_atomically(uint32_t size);
double flush_range(uint32_t size);
double bind_and_invalidate(uint32_t size);
double bind_and_send(uint32_t invalidates);
double datagrams(uint32_t is_multicast);

// Microseconds one way, each end waiting for an event: events.cpp.
double latency_by_poll(uint32_t size);
double latency_by_epoll(uint32_t size);

// Microseconds, on memory from urocedv_alloc_buf: costs.cpp.
double mapped_write_latency(uint32_t size);
double mapped_read_latency(uint32_t size);
// Microseconds for one call.
double process_vm_write(uint32_t size);
double register_mebibytes(uint32_t count);
// Nanoseconds for one call.
double empty_poll_with_qps(uint32_t qps);
double empty_poll_with_peers(uint32_t peers);
double write_call(uint32_t calls);
// KiB for each connected QP, rings included.
double qp_memory(uint32_t qps);
// Per cent of a core.
double idle_load(uint32_t duration);

}  // namespace uroce::bench
