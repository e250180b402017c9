// The simulated driver refuses what a real one refuses, and is as asynchronous.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <string>
#include <thread>

#include "fixture.hpp"

namespace peerlane::sim {
namespace {

const bool is_first_process = [] {
  const bool first = std::getenv("PEERLANE_SIM_TEST_STARTED") == nullptr;
  setenv("PEERLANE_SIM_TEST_STARTED", "1", 1);
  return first;
}();

/// The first process's value, in the new processes that it starts as well.
std::uint64_t inherited(const std::string& name, std::uint64_t value) {
  const std::string variable = "PEERLANE_SIM_TEST_" + name;
  if (is_first_process) setenv(variable.c_str(), std::to_string(value).c_str(), 1);
  return std::stoull(std::getenv(variable.c_str()));
}

template <class T>
T attribute(CUpointer_attribute which, CUdeviceptr address) {
  constexpr auto untouched = static_cast<T>(-1);
  std::array<T, 2> values{untouched, untouched};
  void* out = values.data();
  EXPECT_OK(cuPointerGetAttributes(1, &which, &out, address));
  EXPECT_EQ(values[1], untouched) << "attribute " << which << " is too wide";
  return values[0];
}

TEST(DriverStart, NothingWorksBeforeInitOrWithoutContext) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto start = [] {
    int active = -1;
    unsigned flags = 0;
    CUdeviceptr address = 0;
    CUcontext context = nullptr;
    EXPECT_EQ(cuDevicePrimaryCtxGetState(0, &flags, &active), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_FALSE(counters().initialised);
    setenv("PEERLANE_SIM_FAIL", "cuMemAlloc_v2:2", 1);
    EXPECT_OK(cuInit(0));
    EXPECT_TRUE(counters().initialised);
    EXPECT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    EXPECT_EQ(active, 0);
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0));
    EXPECT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    EXPECT_EQ(active, 1);
    EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_OK(cuCtxPushCurrent(context));
    EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
    std::thread([] { EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_INVALID_CONTEXT); }).join();
    EXPECT_OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  };
  EXPECT_IN_NEW_PROCESS(start, "");
}

TEST_F(Driver, CpuCannotTouchDeviceMemory) {
  const auto* byte = reinterpret_cast<volatile char*>(allocate(1));
  EXPECT_DEATH(static_cast<void>(*byte), "");
}

TEST_F(Driver, ForkedChildIsRefused) {
  const pid_t child = fork();
  if (child == 0) _exit(cuCtxSynchronize());
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(Driver, ExitsQuietlyWhileStreamsAreBusy) {
  const auto leave_work_behind = [&] {
    static Hold* const hold = new Hold(new_stream());
    EXPECT_NE(hold, nullptr);
    EXPECT_OK(launch(contiguous_copy(allocate(8 * granule), allocate(8 * granule), 8 * granule)));
  };
  EXPECT_IN_NEW_PROCESS(leave_work_behind, "^$");
}

TEST_F(Driver, DescribesPointers) {
  const CUdeviceptr device = allocate(1000);
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, device + 999), CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, device + 999), device);
  EXPECT_EQ(attribute<std::size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, device + 999), 1000U);
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device), 0);
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, device), 1);
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, device + 1000), 0U);
  int ordinal = -1;
  EXPECT_EQ(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device + 1000),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device));
  EXPECT_EQ(ordinal, 0);

  Bytes host(100);
  const CUdeviceptr address = address_of(host.data());
  EXPECT_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address), 0U);
  EXPECT_OK(cuMemHostRegister(host.data(), host.size(), 0));
  EXPECT_EQ(cuMemHostRegister(&host[99], 1, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  EXPECT_EQ(cuMemHostRegister(reinterpret_cast<void*>(device + 2000), 1, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address), CU_MEMORYTYPE_HOST);
  EXPECT_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address), address);
  EXPECT_OK(cuMemHostUnregister(host.data()));
  EXPECT_EQ(cuMemHostUnregister(host.data()), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST_F(Driver, ReusesAddressesButNotBufferIds) {
  const CUdeviceptr address = allocate(64);
  const auto id = attribute<std::uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
  EXPECT_EQ(counters().device_allocations, 1U);
  EXPECT_EQ(cuMemFree(address + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemFree(address));
  EXPECT_EQ(counters().device_allocations, 0U);
  ASSERT_EQ(allocate(64), address);
  EXPECT_NE(attribute<std::uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, address), id);
}

TEST_F(Driver, CopiesAreBoundedAndAsynchronous) {
  Bytes bytes = random_bytes(100);
  const Bytes original = bytes;
  const CUdeviceptr device = allocate(100);
  EXPECT_EQ(cuMemcpyHtoD(device + 1, bytes.data(), 100), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemsetD8(device, 7, 100));
  EXPECT_OK(cuCtxSynchronize());

  const CUstream stream = new_stream();
  {
    const Hold hold(stream);
    EXPECT_OK(cuMemcpyHtoDAsync(device, bytes.data(), 100, stream));
    std::ranges::fill(bytes, 0);  // A pageable source is free at once.
    EXPECT_EQ(download(device, 100), Bytes(100, 7));
  }
  EXPECT_EQ(download(device, 100), original);
}

TEST_F(Driver, LegacyStreamIsOrderedAgainstBlockingStreamsOnly) {
  for (const CUstream blocking : {new_stream(CU_STREAM_DEFAULT), CU_STREAM_PER_THREAD}) {
    for (const auto& [first, second] :
         {std::pair{CU_STREAM_LEGACY, blocking}, {blocking, CU_STREAM_LEGACY}}) {
      std::uint64_t* word = pinned_word();
      const CUstream independent = new_stream();
      Hold hold(first);
      EXPECT_OK(cuStreamWriteValue64(second, address_of(word), 2, 0));
      EXPECT_OK(cuStreamWriteValue64(independent, address_of(word), 1, 0));
      EXPECT_OK(cuStreamSynchronize(independent));
      EXPECT_EQ(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
      EXPECT_EQ(*word, 1U);
      hold.release();
      EXPECT_OK(cuStreamSynchronize(second));
      EXPECT_EQ(*word, 2U);
    }
  }
}

TEST_F(Driver, WaitBindsToTheLatestRecord) {
  const CUstream producer = new_stream();
  const CUstream consumer = new_stream();
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(cuEventQuery(event));
  Hold hold(producer);
  EXPECT_OK(cuEventRecord(event, producer));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamWaitEvent(consumer, event, 0));
  EXPECT_OK(cuEventRecord(event, new_stream()));
  EXPECT_OK(cuEventSynchronize(event));
  EXPECT_OK(cuEventDestroy(event));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuStreamQuery(consumer), CUDA_ERROR_NOT_READY);
  hold.release();
  EXPECT_OK(cuStreamSynchronize(consumer));
}

TEST_F(Driver, FreeWaitsForQueuedWork) {
  std::uint64_t* word = pinned_word();
  const CUdeviceptr device = allocate(8 * granule);
  EXPECT_OK(cuMemsetD8Async(device, 1, 8 * granule, nullptr));
  EXPECT_OK(cuStreamWriteValue64(nullptr, address_of(word), 1, 0));
  EXPECT_OK(cuMemFree(device));
  EXPECT_EQ(*word, 1U);
}

TEST_F(Driver, KernelCopiesAndCounterPublishesIt) {
  const Bytes bytes = random_bytes(granule + 3);
  const CUdeviceptr device = upload(bytes);
  Bytes host(bytes.size());
  EXPECT_OK(cuMemHostRegister(host.data(), host.size(), 0));
  std::uint64_t* counter = pinned_word();
  const Counters before = counters();

  Hold hold(nullptr);  // The argument is long gone when the kernel runs.
  EXPECT_OK(launch(contiguous_copy(address_of(host.data()), device, bytes.size()), 5, 96));
  EXPECT_OK(cuStreamWriteValue64(nullptr, address_of(counter), 1, 0));
  hold.release();
  while (std::atomic_ref(*counter).load(std::memory_order_acquire) == 0) std::this_thread::yield();
  EXPECT_EQ(host, bytes);
  EXPECT_EQ(counters().kernel_launches, before.kernel_launches + 1);
  EXPECT_EQ(counters().engine_copies, before.engine_copies);
  EXPECT_EQ(counters().last_grid_blocks, 5U);
}

TEST_F(Driver, RefusesBadLaunches) {
  const Launch copy = contiguous_copy(allocate(1), allocate(1), 1);
  EXPECT_EQ(launch(copy, 0, 32), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(copy, 1, 48), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(copy, 1, 1056), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuModuleGetFunction(&kernel, module, "peerlane_copy_161"), CUDA_ERROR_NOT_FOUND);
}

TEST_F(Driver, FaultsAreStickyAndStopQueuedWork) {
  const auto faults_with = [&](
                               CUresult fault, const Launch& copy,
                               const std::function<void()>& meanwhile = [] {}) {
    return [=, this] {
      std::uint64_t* word = pinned_word();
      Hold hold(nullptr);
      EXPECT_OK(launch(copy));
      EXPECT_OK(cuStreamWriteValue64(nullptr, address_of(word), 1, 0));
      meanwhile();
      hold.release();
      EXPECT_EQ(cuStreamSynchronize(nullptr), fault);
      EXPECT_EQ(*word, 0U);
      EXPECT_EQ(cuMemsetD8(address_of(word), 0, 1), fault);
    };
  };
  constexpr CUresult illegal = CUDA_ERROR_ILLEGAL_ADDRESS;
  const CUdeviceptr device = allocate(100);
  const auto copy_to = [&](CUdeviceptr dst) { return contiguous_copy(dst, device, 100); };
  const auto handle = create(CU_MEM_HANDLE_TYPE_NONE);
  const CUdeviceptr mapped = map(handle);
  Bytes pageable(100);
  Launch crooked = copy_to(mapped);
  crooked.job.src.uploaded = device + 4;

  EXPECT_IN_NEW_PROCESS(faults_with(illegal, copy_to(address_of(pageable.data()))), "not pinned");
  EXPECT_IN_NEW_PROCESS(faults_with(illegal, copy_to(allocate(99))), "no device memory");
  EXPECT_IN_NEW_PROCESS(faults_with(illegal, contiguous_copy(allocate(90), device, 96)), "allocation ends");
  EXPECT_IN_NEW_PROCESS(faults_with(illegal, copy_to(map(handle, CU_MEM_ACCESS_FLAGS_PROT_NONE))), "access");
  EXPECT_IN_NEW_PROCESS(faults_with(illegal, copy_to(map(handle, CU_MEM_ACCESS_FLAGS_PROT_READ))), "access");
  EXPECT_IN_NEW_PROCESS(faults_with(illegal, copy_to(mapped), [&] { cuMemUnmap(mapped, granule); }),
                        "no device");
  EXPECT_IN_NEW_PROCESS(faults_with(CUDA_ERROR_MISALIGNED_ADDRESS, crooked), "misaligned");
  fail("kernel:719");
  EXPECT_IN_NEW_PROCESS(faults_with(CUDA_ERROR_LAUNCH_FAILED, copy_to(mapped)), "");
}

TEST_F(Driver, IpcHandleOpensWholeAllocationInOtherProcesses) {
  const Bytes bytes = random_bytes(5000);
  const CUdeviceptr device = upload(bytes);
  EXPECT_OK(cuCtxSynchronize());
  CUipcMemHandle handle{};
  EXPECT_OK(cuIpcGetMemHandle(&handle, device + 100));
  CUdeviceptr opened = 0;
  constexpr unsigned flags = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
  EXPECT_EQ(cuIpcOpenMemHandle(&opened, handle, flags), CUDA_ERROR_INVALID_CONTEXT);

  auto words = std::bit_cast<std::array<std::uint64_t, 8>>(handle);
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = inherited("HANDLE_" + std::to_string(i), words[i]);
  handle = std::bit_cast<CUipcMemHandle>(words);
  const auto import = [&] {
    CUdeviceptr again = 0;
    EXPECT_OK(cuIpcOpenMemHandle(&opened, handle, flags));
    EXPECT_OK(cuIpcOpenMemHandle(&again, handle, flags));
    EXPECT_EQ(again, opened);
    EXPECT_OK(cuIpcCloseMemHandle(opened));
    EXPECT_EQ(counters().ipc_mappings, 1U);
    EXPECT_EQ(download(opened, bytes.size()), bytes);
    EXPECT_OK(cuMemsetD8(opened, 9, bytes.size()));
    EXPECT_OK(cuIpcCloseMemHandle(opened));
    EXPECT_EQ(cuIpcCloseMemHandle(opened), CUDA_ERROR_INVALID_VALUE);
  };
  EXPECT_IN_NEW_PROCESS(import, "");
  if (is_first_process) {
    EXPECT_EQ(download(device, bytes.size()), Bytes(bytes.size(), 9));
  }

  EXPECT_OK(cuMemFree(device));
  EXPECT_EQ(allocate(bytes.size()), device);
  const auto import_stale = [&] {
    EXPECT_EQ(cuIpcOpenMemHandle(&opened, handle, flags), CUDA_ERROR_INVALID_HANDLE);
  };
  EXPECT_IN_NEW_PROCESS(import_stale, "");
}

TEST_F(Driver, OnlyPlainAllocationsHaveIpcHandles) {
  CUdeviceptr pooled = 0;
  EXPECT_OK(cuMemAllocAsync(&pooled, 100, nullptr));
  const auto physical = create(CU_MEM_HANDLE_TYPE_NONE);
  for (const CUdeviceptr address : {pooled, map(physical)}) {
    CUipcMemHandle handle{};
    EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address), 0);
    EXPECT_EQ(cuIpcGetMemHandle(&handle, address), CUDA_ERROR_INVALID_VALUE);
  }
  int fd = -1;
  EXPECT_EQ(cuMemExportToShareableHandle(&fd, physical, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemFreeAsync(pooled, nullptr));
}

TEST_F(Driver, DescriptorKeepsMemoryAlive) {
  constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  auto handle = create(by_descriptor);
  const CUdeviceptr first = map(handle);
  EXPECT_OK(cuMemsetD8(first, 3, granule));
  EXPECT_OK(cuCtxSynchronize());
  int fd = -1;
  EXPECT_OK(cuMemExportToShareableHandle(&fd, handle, by_descriptor, 0));
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_EQ(cuMemAddressFree(first, granule), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemUnmap(first, granule / 2), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemUnmap(first, granule));
  EXPECT_OK(cuMemAddressFree(first, granule));

  const auto import = [&](std::intptr_t from) {
    return cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(from), by_descriptor);
  };
  EXPECT_EQ(import(STDERR_FILENO), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(import(fd));
  close(fd);
  EXPECT_EQ(download(map(handle), granule), Bytes(granule, 3));
}

TEST_F(Driver, MappingsOfOneHandleShareOnlyTheirBlock) {
  const auto handle = create(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const CUdeviceptr first = map(handle);
  const CUdeviceptr second = map(handle);
  EXPECT_OK(cuMemRelease(handle));
  const auto of = attribute<std::uint64_t>;
  EXPECT_EQ(of(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, first),
            of(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, second));
  EXPECT_NE(of(CU_POINTER_ATTRIBUTE_BUFFER_ID, first), of(CU_POINTER_ATTRIBUTE_BUFFER_ID, second));
  EXPECT_EQ(of(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, first), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

  CUmemGenericAllocationHandle retained = 0;
  EXPECT_OK(cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(second + 5)));
  EXPECT_EQ(retained, handle);
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(allocate(1))),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, FabricHandlesWorkOnlyWhereEnabled) {
  set_fabric(true);
  auto handle = create(CU_MEM_HANDLE_TYPE_FABRIC);
  EXPECT_OK(cuMemsetD8(map(handle), 3, granule));
  CUmemFabricHandle exported{};
  EXPECT_EQ(cuMemExportToShareableHandle(&exported, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemExportToShareableHandle(&exported, handle, CU_MEM_HANDLE_TYPE_FABRIC, 0));
  EXPECT_OK(cuMemImportFromShareableHandle(&handle, &exported, CU_MEM_HANDLE_TYPE_FABRIC));
  EXPECT_EQ(download(map(handle), granule), Bytes(granule, 3));
  set_fabric(false);
  EXPECT_EQ(cuMemImportFromShareableHandle(&handle, &exported, CU_MEM_HANDLE_TYPE_FABRIC),
            CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(Driver, InjectsFailuresUntilTheyAreEnded) {
  const auto injected = counters().injected_failures;
  fail("cuStreamQuery,cuCtxSynchronize:801");
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(counters().injected_failures, injected + 2);
  fail("");
  EXPECT_OK(cuCtxSynchronize());
}

}  // namespace
}  // namespace peerlane::sim
