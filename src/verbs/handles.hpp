#pragma once

#include <memory>

struct ibv_context;
struct ibv_pd;
struct ibv_mr;
struct ibv_comp_channel;
struct ibv_cq;
struct ibv_qp;

namespace peerlane::verbs {

struct Destroy {
  void operator()(ibv_context* context) const;
  void operator()(ibv_pd* domain) const;
  void operator()(ibv_mr* region) const;
  void operator()(ibv_comp_channel* channel) const;
  void operator()(ibv_cq* queue) const;
  void operator()(ibv_qp* pair) const;
};

template <class T>
using Handle = std::unique_ptr<T, Destroy>;

}  // namespace peerlane::verbs
