// Devices, contexts and what they say of themselves.

#include <algorithm>
#include <cstddef>

#include "verbs/nic.hpp"

using namespace peerlane::sim::verbs;

extern "C" {

int ibv_fork_init() { return 0; }

ibv_device** ibv_get_device_list(int* count) {
  return create([&] {
    auto** list = new ibv_device*[nic().devices.size() + 1]();
    std::ranges::transform(nic().devices, list, [](Device& device) { return &device; });
    if (count != nullptr) *count = static_cast<int>(nic().devices.size());
    return list;
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  return create([&] {
    auto* context = new Context{};
    context->device = device;
    context->cmd_fd = context->async_fd = -1;
    context->num_comp_vectors = 1;
    context->ops.poll_cq = poll_cq;
    context->ops.req_notify_cq = req_notify_cq;
    context->ops.post_send = post_send;
    context->ops.post_recv = post_recv;
    ++nic().contexts;
    return context;
  });
}

// The real library would leak what is left. Here the context stays, for `alive` to show.
int ibv_close_device(ibv_context* context) {
  const int error = call([&] {
    require(users_of(context) == 0, EBUSY);
    delete static_cast<Context*>(context);
    --nic().contexts;
  });
  return error == 0 ? 0 : -1;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  *attributes = {};
  std::strcpy(attributes->fw_ver, "1.0.0");
  attributes->node_guid = attributes->sys_image_guid = device_of(context).guid;
  attributes->max_mr_size = unlimited;
  attributes->page_size_cap = ~std::uint64_t{0xfff};
  attributes->max_qp = max_queue_pairs;
  attributes->max_qp_wr = max_queue_depth;
  attributes->max_sge = attributes->max_sge_rd = max_scatter_entries;
  attributes->max_cq = attributes->max_mr = attributes->max_pd = 1 << 24;
  attributes->max_cqe = max_completions;
  attributes->max_qp_rd_atom = attributes->max_qp_init_rd_atom = max_reads_in_flight;
  attributes->max_res_rd_atom = max_reads_in_flight * max_queue_pairs;
  attributes->max_pkeys = 1;
  attributes->phys_port_cnt = 1;
  return 0;
}

// The exported function knows only the older, shorter structure.
int ibv_query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes) {
  return call([&] {
    require(port == only_port);
    std::memcpy(attributes, &device_of(context).port, offsetof(ibv_port_attr, port_cap_flags2));
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* entry,
                      std::uint32_t flags, std::size_t entry_size) {
  return call([&] {
    require(port == only_port && index < gid_table_length && flags == 0 && entry_size >= sizeof(*entry));
    require(index < device_of(context).gids.size(), ENODATA);
    *entry = device_of(context).gids[index];
  });
}

}  // extern "C"
