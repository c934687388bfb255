// What torch asks of an accelerator: allocators, a device guard, generators and hooks.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <set>

#include "timeline.h"

namespace simgpu {
using c10::Device, c10::DeviceIndex, c10::Stream;

inline thread_local DeviceIndex current_index = 0;
inline thread_local c10::StreamId current_ids[kDevices] = {};

inline DeviceIndex index_of(DeviceIndex index) {
    if (index >= kDevices) {
        fail(101, "invalid device ordinal");
    }
    return index < 0 ? current_index : index;
}

inline Stream stream_on(DeviceIndex index, c10::StreamId id) {
    return Stream(Stream::UNSAFE, Device(kType, index_of(index)), id);
}

inline Stream current_stream(DeviceIndex index = -1) {
    return stream_on(index, current_ids[index_of(index)]);
}

// Held tasks share `bytes`, so a block leaves the statistics when its tensor dies, as on CUDA.
struct Block {
    std::shared_ptr<void> bytes;
    int64_t size;
    Device device;       // the CPU, for pinned memory
    bool copied = false; // a non-blocking copy has used this pinned block
    std::shared_ptr<std::atomic<bool>> landed =
        nullptr; // whether the latest download into it is in
};

struct Memory {
    std::mutex mutex;
    c10::CachingAllocator::Stat used[kDevices];
    std::set<const void *> pinned;
    std::atomic<int64_t> capacity{int64_t(16) << 30};
    Memory();
};
inline Memory &memory = *new Memory;
inline Memory::Memory() {
    auto unlock = [] { memory.mutex.unlock(); };
    pthread_atfork([] { memory.mutex.lock(); }, unlock, unlock);
}

inline void free_block(void *context) noexcept {
    std::unique_ptr<Block> block(static_cast<Block *>(context));
    if (block->copied) {
        check(); // CUDA records an event here, so an error ends the process
    }
    std::lock_guard lock(memory.mutex);
    if (block->device.is_cpu()) {
        memory.pinned.erase(block->bytes.get());
    } else {
        memory.used[block->device.index()].decrease(block->size);
    }
}

inline c10::DataPtr new_block(size_t bytes, Device device) {
    using c10::CachingAllocator::format_size;
    start();
    int64_t size = (bytes + 511) / 512 * 512;
    std::lock_guard lock(memory.mutex);
    int64_t used = device.is_cpu() ? 0 : memory.used[device.index()].current;
    TORCH_CHECK_WITH(
        OutOfMemoryError, device.is_cpu() || !size || used + size <= memory.capacity,
        "CUDA out of memory. Tried to allocate ", format_size(size), ". GPU ", int(device.index()),
        " has a total capacity of ", format_size(memory.capacity), " of which ",
        format_size(std::max<int64_t>(memory.capacity - used, 0)),
        " is free. Of the allocated memory ", format_size(used),
        " is allocated by PyTorch, and 0 bytes is reserved by PyTorch but unallocated.");
    void *data = size ? std::aligned_alloc(512, size) : nullptr;
    TORCH_CHECK(data || !size, "simgpu: the host has no memory for ", format_size(size));
    if (!device.is_cpu()) {
        memory.used[device.index()].increase(size);
    } else if (data) {
        memory.pinned.insert(data);
    }
    return {data, new Block{{data, std::free}, size, device}, free_block, device};
}

inline Block *block_of(const c10::Storage &storage) {
    return storage.data_ptr().cast_context<Block>(free_block);
}

inline void resize_storage(const c10::Storage &storage, size_t size) {
    Device device = storage.device();
    size_t kept = std::min(size, storage.nbytes());
    c10::DataPtr old = storage.set_data_ptr(new_block(size, device));
    storage.set_nbytes(size);
    if (!kept) {
        return;
    }
    auto from = old.cast_context<Block>(free_block)->bytes, to = block_of(storage)->bytes;
    kernel(current_stream(device.index()), kKernelSeconds,
           [=] { std::memcpy(to.get(), from.get(), kept); });
}

struct PinnedAllocator : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        return new_block(size, c10::kCPU);
    }
    void copy_data(void *to, const void *from, size_t size) const override {
        default_copy_data(to, from, size);
    }
};

struct DeviceAllocator : c10::DeviceAllocator {
    c10::DataPtr allocate(size_t size) override {
        return new_block(size, Device(kType, current_index));
    }
    void copy_data(void *to, const void *from, size_t size) const override {
        default_copy_data(to, from, size);
    }
    bool initialized() override {
        return sim.started;
    }
    void emptyCache(c10::MempoolId_t) override {
    }
    void recordStream(const c10::DataPtr &, Stream) override {
    }
    void resetAccumulatedStats(DeviceIndex index) override {
        memory.used[index_of(index)].reset_accumulated();
    }
    void resetPeakStats(DeviceIndex index) override {
        memory.used[index_of(index)].reset_peak();
    }
    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
        c10::CachingDeviceAllocator::DeviceStats stats;
        std::lock_guard lock(memory.mutex);
        stats.allocated_bytes[0] = stats.active_bytes[0] = stats.reserved_bytes[0] =
            memory.used[index_of(index)];
        return stats;
    }
    std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
        check();
        return {std::max<int64_t>(memory.capacity - memory.used[index_of(index)].current, 0),
                memory.capacity.load()};
    }
};
inline auto *const device_allocator = new DeviceAllocator;

// An event is a pointer to the Mark of its latest record.
struct Guard : c10::impl::DeviceGuardImplInterface {
    static Mark &mark(void *event) {
        return *static_cast<Mark *>(event);
    }
    c10::DeviceType type() const override {
        return kType;
    }
    DeviceIndex deviceCount() const noexcept override {
        return kDevices;
    }
    Device getDevice() const override {
        check_fork();
        return Device(kType, current_index);
    }
    void setDevice(Device device) const override {
        check_fork();
        current_index = index_of(device.index());
    }
    void uncheckedSetDevice(Device device) const noexcept override {
        current_index = index_of(device.index());
    }
    Device exchangeDevice(Device device) const override {
        Device old = getDevice();
        setDevice(device);
        return old;
    }

    Stream getStream(Device device) const override {
        return current_stream(device.index());
    }
    Stream getDefaultStream(Device device) const override {
        return stream_on(device.index(), 0);
    }
    Stream getStreamFromGlobalPool(Device device, bool) const override {
        return getNewStream(device, 0);
    }
    Stream getNewStream(Device device, int) const override {
        static std::atomic<unsigned> next;
        check_fork();
        return stream_on(device.index(), 1 + next++ % 32);
    }
    Stream exchangeStream(Stream stream) const override {
        return stream_on(stream.device_index(),
                         std::exchange(current_ids[stream.device_index()], stream.id()));
    }
    bool queryStream(const Stream &stream) const override {
        return depth_below(stream, 1);
    }
    void synchronizeStream(const Stream &stream) const override {
        synchronize(stream);
    }
    void synchronizeDevice(DeviceIndex index) const override {
        std::vector<Stream> streams;
        ask([&](double) {
            for (auto &[key, queue] : sim.queues) {
                if (key.first == index_of(index)) {
                    streams.push_back(stream_on(index, key.second));
                }
            }
            return true;
        });
        for (Stream stream : streams) {
            synchronize(stream);
        }
    }

    void record(void **event, const Stream &stream, DeviceIndex, c10::EventFlag) const override {
        Mark latest = simgpu::record(stream);
        if (*event) {
            mark(*event) = latest;
        } else {
            *event = new Mark(latest);
        }
    }
    void block(void *event, const Stream &stream) const override {
        if (event) {
            wait_for(stream, mark(event));
        }
    }
    bool queryEvent(void *event) const override {
        return !event || passed(mark(event));
    }
    void synchronizeEvent(void *event) const override {
        if (event) {
            block_until([latest = mark(event)] { return passed(latest); });
        }
    }
    double elapsedTime(void *first, void *second, DeviceIndex) const override {
        if (!passed(mark(first)) || !passed(mark(second))) {
            fail(600, "device not ready");
        }
        return (*mark(second) - *mark(first)) * 1e3;
    }
    void destroyEvent(void *event, DeviceIndex) const noexcept override {
        if (event) {
            check_fork(); // throwing out of noexcept aborts
        }
        delete static_cast<Mark *>(event);
    }
};

struct Generator : at::CPUGeneratorImpl {
    explicit Generator(DeviceIndex index) {
        device_ = Device(kType, index);
    }
};

inline const at::Generator &default_generator(DeviceIndex index) {
    static const auto *generators = [] {
        auto *all = new std::vector<at::Generator>;
        for (int i = 0; i < kDevices; ++i) {
            all->push_back(at::make_generator<Generator>(i));
        }
        return all;
    }();
    return (*generators)[index_of(index)];
}

struct Hooks : at::PrivateUse1HooksInterface {
    bool isBuilt() const override {
        return true;
    }
    bool isAvailable() const override {
        return true;
    }
    void init() const override {
        start();
    }
    bool hasPrimaryContext(DeviceIndex) const override {
        return sim.started && !sim.forked;
    }
    DeviceIndex deviceCount() const override {
        return kDevices;
    }
    DeviceIndex getCurrentDevice() const override {
        return current_index;
    }
    const at::Generator &getDefaultGenerator(DeviceIndex index) const override {
        return default_generator(index);
    }
    at::Generator getNewGenerator(DeviceIndex index) const override {
        return at::make_generator<Generator>(index_of(index));
    }
    c10::Allocator *getPinnedMemoryAllocator() const override {
        static auto *allocator = new PinnedAllocator;
        return allocator;
    }
    bool isPinnedPtr(const void *data) const override {
        std::lock_guard lock(memory.mutex);
        return memory.pinned.count(data);
    }
    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t size) const override {
        resize_storage(storage, size);
    }
};
} // namespace simgpu
