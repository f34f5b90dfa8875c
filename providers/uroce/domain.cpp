// Protection, parent, thread and XRC domains.
#include <fcntl.h>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

ibv_pd* alloc_pd(ibv_context* handle) {
  return make_verb("ibv_alloc_pd", [&] {
    Context& context = context_of(handle);
    auto pd = context.create<Pd>();
    pd->handle = pd->number = context.index_of(*pd) + 1;
    return pd.release();
  });
}

ibv_pd* alloc_parent_domain(ibv_context* handle, ibv_parent_domain_init_attr* attr) {
  return make_verb("ibv_alloc_parent_domain", [&] {
    check_flags("comp_mask", attr->comp_mask,
                IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                EOPNOTSUPP);
    Context& context = context_of(handle);
    auto parent = context.create<Pd>();
    parent->base.reset(&context.get<Pd>(attr->pd));
    if (parent->base->base) fail(EINVAL, "the PD is itself a parent domain");
    parent->handle = parent->number = parent->base->number;
    if (attr->td != nullptr) parent->td.reset(&context.get<Td>(attr->td));
    if ((attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0) {
      if (attr->alloc == nullptr || attr->free == nullptr) fail(EINVAL, "alloc or free is null");
      parent->allocate = attr->alloc;
      parent->deallocate = attr->free;
    }
    if ((attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0) {
      parent->allocator_context = attr->pd_context;
    }
    return parent.release();
  });
}

ibv_td* alloc_td(ibv_context* handle, ibv_td_init_attr* attr) {
  return make_verb("ibv_alloc_td", [&] {
    check_flags("comp_mask", attr->comp_mask, 0);
    return context_of(handle).create<Td>().release();
  });
}

ibv_xrcd* open_xrcd(ibv_context* handle, ibv_xrcd_init_attr* attr) {
  return make_verb("ibv_open_xrcd", [&] {
    constexpr uint32_t kBoth = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    check_flags("comp_mask", attr->comp_mask, kBoth, EOPNOTSUPP);
    if (attr->comp_mask != kBoth) fail(EINVAL, "comp_mask must name both fd and oflags");
    if (attr->fd != -1) {
      checked(fcntl(attr->fd, F_GETFD), "use the domain's file");
    } else if ((attr->oflags & O_CREAT) == 0) {
      fail(EINVAL, "a domain with no file needs O_CREAT");
    }
    Context& context = context_of(handle);
    auto xrcd = context.create<Xrcd>();
    xrcd->device = context.nic().open_xrcd(attr->fd, attr->oflags & (O_CREAT | O_EXCL));
    return xrcd.release();
  });
}

}  // namespace

void retire(Xrcd& xrcd) { context_of(xrcd.context).nic().close_xrcd(xrcd.device); }

void add_domain_ops(abi::Ops& ops) {
  ops.alloc_pd = alloc_pd;
  ops.alloc_parent_domain = alloc_parent_domain;
  ops.alloc_td = alloc_td;
  ops.open_xrcd = open_xrcd;
  ops.dealloc_pd = [](ibv_pd* pd) { return destroy<Pd>("ibv_dealloc_pd", pd); };
  ops.dealloc_td = [](ibv_td* td) { return destroy<Td>("ibv_dealloc_td", td); };
  ops.close_xrcd = [](ibv_xrcd* xrcd) { return destroy<Xrcd>("ibv_close_xrcd", xrcd); };
}

}  // namespace uroce::provider
