#pragma once

// libibverbs, loaded at run time so that one binary runs with or without it. Only this folder includes this.

#include <infiniband/verbs.h>

#include <string_view>

// The header makes macros of these, which would call into the library directly.
#undef ibv_reg_mr
#undef ibv_query_port

namespace peerlane::verbs {

#define PEERLANE_VERBS_FUNCTIONS(X) \
  X(ibv_get_device_list)            \
  X(ibv_free_device_list)           \
  X(ibv_get_device_name)            \
  X(ibv_open_device)                \
  X(ibv_close_device)               \
  X(ibv_query_device)               \
  X(ibv_query_port)                 \
  X(_ibv_query_gid_ex)              \
  X(ibv_alloc_pd)                   \
  X(ibv_dealloc_pd)                 \
  X(ibv_reg_mr)                     \
  X(ibv_reg_dmabuf_mr)              \
  X(ibv_dereg_mr)                   \
  X(ibv_create_comp_channel)        \
  X(ibv_destroy_comp_channel)       \
  X(ibv_create_cq)                  \
  X(ibv_destroy_cq)                 \
  X(ibv_get_cq_event)               \
  X(ibv_ack_cq_events)              \
  X(ibv_create_qp)                  \
  X(ibv_modify_qp)                  \
  X(ibv_destroy_qp)                 \
  X(ibv_wc_status_str)

struct Library {
#define PEERLANE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  PEERLANE_VERBS_FUNCTIONS(PEERLANE_DECLARE)
#undef PEERLANE_DECLARE
};

/// Throws `Unsupported`, with the cause, if it cannot be loaded.
const Library& library();

/// For the calls that return an error number. Throws `Error`.
void check(int error, std::string_view doing);

}  // namespace peerlane::verbs
