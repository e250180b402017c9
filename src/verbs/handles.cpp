#include "verbs/handles.hpp"

#include "verbs/library.hpp"

namespace peerlane::verbs {

void Destroy::operator()(ibv_context* context) const { library().ibv_close_device(context); }
void Destroy::operator()(ibv_pd* domain) const { library().ibv_dealloc_pd(domain); }
void Destroy::operator()(ibv_mr* region) const { library().ibv_dereg_mr(region); }
void Destroy::operator()(ibv_comp_channel* channel) const { library().ibv_destroy_comp_channel(channel); }
void Destroy::operator()(ibv_cq* queue) const { library().ibv_destroy_cq(queue); }
void Destroy::operator()(ibv_qp* pair) const { library().ibv_destroy_qp(pair); }

}  // namespace peerlane::verbs
