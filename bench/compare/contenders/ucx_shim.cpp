// Loops over UCX's calls, so that no run of bytes costs a call from Python. ucx_link.py loads it.
// A link has a worker and an endpoint for each thread, called a lane. Calls return a ucs_status_t.

#include <sched.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <vector>

#define RETURN_IF_FAILED(call) \
  if (const ucs_status_t status = (call); status != UCS_OK) return status

namespace {

constexpr size_t kMostInFlight = 1024;
constexpr unsigned kIdlePollsBeforeYield = 64;
constexpr auto kIdleBeforeSleep = std::chrono::milliseconds(2);
constexpr unsigned kSleepMicroseconds = 100;

struct Lane {
  ucp_worker_h worker = nullptr;
  ucp_ep_h endpoint = nullptr;
  std::vector<ucp_rkey_h> far_keys;
  size_t in_flight = 0;
  ucs_status_t failure = UCS_OK;
  unsigned idle_polls = 0;

  // Yields when idle, since there may be more lanes than cores.
  bool progress() {
    if (ucp_worker_progress(worker) != 0) return true;
    if (++idle_polls % kIdlePollsBeforeYield == 0) sched_yield();
    return false;
  }

  ucs_status_t wait(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
    return status;
  }

  ucs_status_t flush() {
    const ucp_request_param_t defaults{};
    return wait(ucp_ep_flush_nbx(endpoint, &defaults));
  }

  ucs_status_t carry(bool is_send, void* buffer, size_t count, const ucp_request_param_t& param) {
    if (!is_send) return wait(ucp_tag_recv_nbx(worker, buffer, count, 0, ~ucp_tag_t{0}, &param));
    RETURN_IF_FAILED(wait(ucp_tag_send_nbx(endpoint, buffer, count, 0, &param)));
    return flush();
  }
};

void on_access_done(void* request, ucs_status_t status, void* user_data) {
  Lane& lane = *static_cast<Lane*>(user_data);
  --lane.in_flight;
  if (status != UCS_OK) lane.failure = status;
  ucp_request_free(request);
}

}  // namespace

struct Link {
  ucs_memory_type_t memory_type;
  ucp_context_h context = nullptr;
  std::vector<ucp_mem_h> regions;
  std::vector<Lane> lanes;
};

extern "C" {

const char* link_describe(int status) { return ucs_status_string(static_cast<ucs_status_t>(status)); }

int link_open(Link** opened, size_t lanes, bool on_gpu) {
  Link* link = *opened = new Link{on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = UCP_FEATURE_RMA | UCP_FEATURE_TAG;
  params.mt_workers_shared = lanes > 1;
  RETURN_IF_FAILED(ucp_init(&params, nullptr, &link->context));

  ucp_worker_params_t worker_params{};
  worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  worker_params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  link->lanes.resize(lanes);
  for (Lane& lane : link->lanes) {
    RETURN_IF_FAILED(ucp_worker_create(link->context, &worker_params, &lane.worker));
  }
  return UCS_OK;
}

// Regions are numbered in the order of these calls. `give` receives the key for the other side.
int link_register(Link* link, void* address, size_t length, void (*give)(const void*, size_t)) {
  ucp_mem_map_params_t params{};
  params.field_mask =
      UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = address;
  params.length = length;
  params.memory_type = link->memory_type;
  RETURN_IF_FAILED(ucp_mem_map(link->context, &params, &link->regions.emplace_back()));

  void* key;
  size_t key_length;
  RETURN_IF_FAILED(ucp_rkey_pack(link->context, link->regions.back(), &key, &key_length));
  give(key, key_length);
  ucp_rkey_buffer_release(key);
  return UCS_OK;
}

int link_address(Link* link, size_t lane, void (*give)(const void*, size_t)) {
  ucp_address_t* address;
  size_t length;
  RETURN_IF_FAILED(ucp_worker_get_address(link->lanes[lane].worker, &address, &length));
  give(address, length);
  ucp_worker_release_address(link->lanes[lane].worker, address);
  return UCS_OK;
}

int link_connect(Link* link, size_t lane, const ucp_address_t* far_address) {
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = far_address;
  return ucp_ep_create(link->lanes[lane].worker, &params, &link->lanes[lane].endpoint);
}

int link_add_far_key(Link* link, size_t lane_number, const void* key) {
  Lane& lane = link->lanes[lane_number];
  return ucp_ep_rkey_unpack(lane.endpoint, key, &lane.far_keys.emplace_back());
}

// A get or a put for each run. It returns once all have landed.
int link_access(Link* link, size_t lane_number, bool is_put, size_t count, const int64_t* regions,
                void* const* near, const uint64_t* far, const size_t* lengths) {
  Lane& lane = link->lanes[lane_number];
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMH |
                       (count > 1 ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0);
  param.cb.send = on_access_done;
  param.user_data = &lane;
  for (size_t run = 0; run < count; ++run) {
    param.memh = link->regions[regions[run]];
    ucp_rkey_h key = lane.far_keys[regions[run]];
    ucs_status_ptr_t request =
        is_put ? ucp_put_nbx(lane.endpoint, near[run], lengths[run], far[run], key, &param)
               : ucp_get_nbx(lane.endpoint, near[run], lengths[run], far[run], key, &param);
    if (UCS_PTR_IS_ERR(request)) return UCS_PTR_STATUS(request);
    if (request != nullptr) ++lane.in_flight;
    while (lane.in_flight >= kMostInFlight) lane.progress();
  }
  if (is_put) RETURN_IF_FAILED(lane.flush());
  while (lane.in_flight > 0) lane.progress();
  return lane.failure;
}

// One tagged message from or into a list of runs.
int link_carry_runs(Link* link, size_t lane, bool is_send, ucp_dt_iov_t* runs, size_t count) {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.datatype = ucp_dt_make_iov();
  param.memory_type = link->memory_type;
  return link->lanes[lane].carry(is_send, runs, count, param);
}

// One tagged message from or into a part of a region.
int link_carry(Link* link, size_t lane, bool is_send, size_t region, void* address, size_t length) {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
  param.memh = link->regions[region];
  return link->lanes[lane].carry(is_send, address, length, param);
}

// Answers the other side until `stop` is set. Where that side needs no answers, this leaves it the cores.
int link_serve(Link* link, size_t lane, const bool* stop) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_work = Clock::now();
  while (!__atomic_load_n(stop, __ATOMIC_RELAXED)) {
    if (link->lanes[lane].progress()) {
      last_work = Clock::now();
    } else if (Clock::now() - last_work > kIdleBeforeSleep) {
      usleep(kSleepMicroseconds);
    }
  }
  return UCS_OK;
}

int link_close(Link* link) {
  for (Lane& lane : link->lanes) {
    for (ucp_rkey_h key : lane.far_keys) ucp_rkey_destroy(key);
    ucp_worker_destroy(lane.worker);
  }
  for (ucp_mem_h region : link->regions) RETURN_IF_FAILED(ucp_mem_unmap(link->context, region));
  ucp_cleanup(link->context);
  delete link;
  return UCS_OK;
}

}  // extern "C"
