// "simccl": collectives that wait on a stream of their own, and never on the host.
#pragma once
#include <c10/core/StreamGuard.h>
#include <unistd.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "operators.h"

namespace simgpu {
using c10d::OpType;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

constexpr double kLinkSeconds = 3e-5, kLinkBytesPerSecond = 5e10;

// Every rank has two shared files, for odd and even collectives: a Header, then its input. Two are
// enough, because no rank can finish a collective before all have finished the one before.
struct Header {
    int64_t sequence, kind, bytes;
    double arrival;
};

struct Communicator {
    struct Pending {
        Mark end;
        double launched;
        std::string description;
    };
    int rank, size;
    std::vector<int> files;
    std::chrono::milliseconds timeout;
    std::mutex mutex;
    std::deque<Pending> pending;

    ~Communicator() {
        for (int file : files) {
            close(file);
        }
    }
    int file(int owner, const Header &header) const {
        return files[2 * owner + header.sequence % 2];
    }

    void post(const Header &header, const Tensor &input) const {
        int own = file(rank, header);
        Header unready = header;
        unready.sequence = 0; // the real number goes last, because it is what peers wait for
        TORCH_CHECK(pwrite(own, input.const_data_ptr(), header.bytes, sizeof header) ==
                        header.bytes &&
                    pwrite(own, &unready, sizeof header, 0) > 0 &&
                    pwrite(own, &header, sizeof header.sequence, 0) > 0);
    }

    // When the last rank arrives. Infinite while one is missing, or has called something else.
    double last_arrival(const Header &own) const {
        double last = 0;
        for (int peer = 0; peer < size; ++peer) {
            Header other{};
            if (pread(file(peer, own), &other, sizeof other, 0) != sizeof other) {
                return INFINITY;
            }
            if (other.sequence != own.sequence || other.kind != own.kind ||
                other.bytes != own.bytes) {
                return INFINITY;
            }
            last = std::max(last, other.arrival);
        }
        return last;
    }

    Tensor read_all(const Header &header, const Tensor &like) const {
        Tensor all = at::empty({size, like.numel()}, like.options());
        for (int peer = 0; peer < size; ++peer) {
            TORCH_CHECK(pread(file(peer, header), all[peer].data_ptr(), header.bytes,
                              sizeof header) == header.bytes);
        }
        return all;
    }

    void check_timeout() {
        std::lock_guard lock(mutex);
        while (!pending.empty() && passed(pending.front().end)) {
            pending.pop_front();
        }
        int64_t waited = pending.empty() ? 0 : (now() - pending.front().launched) * 1e3;
        if (waited <= timeout.count()) {
            return;
        }
        auto line =
            c10::str("[Rank ", rank, "] Watchdog caught collective operation timeout: WorkNCCL(",
                     pending.front().description, ", Timeout(ms)=", timeout.count(), ") ran for ",
                     waited, " milliseconds before timing out.");
        fprintf(stderr, "[rank%d]:[E ProcessGroupNCCL.cpp] %s\n", rank, line.c_str());
        C10_THROW_ERROR(DistBackendError,
                        "Process group watchdog thread terminated with exception: " + line);
    }
};

// Nothing catches what this thread throws, a device error included, so the process aborts.
inline void watchdog(std::weak_ptr<Communicator> watched) {
    pthread_setname_np(pthread_self(), "pt_nccl_watchdg");
    for (; !sim.exiting; std::this_thread::sleep_for(100ms)) {
        auto communicator = watched.lock();
        if (!communicator) {
            return;
        }
        communicator->check_timeout();
    }
}

struct Collective : c10d::Work {
    Collective(int rank, OpType kind, Stream stream, const Tensors &outputs)
        : Work(rank, kind), device(stream.device()), end(record(stream)),
          future(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                          std::vector{device})) {
        c10::StreamGuard guard(stream); // the future makes its consumers' streams wait for this one
        future->markCompleted(outputs);
    }
    bool isCompleted() override {
        return passed(end);
    }
    void synchronize() override {
        wait_for(current_stream(device.index()), end);
    }
    bool wait(std::chrono::milliseconds) override {
        synchronize();
        if (opType_ == OpType::BARRIER) {
            simgpu::synchronize(current_stream(device.index()));
        }
        return true;
    }
    Tensors result() override {
        return future->value().toTensorVector();
    }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        return future;
    }

    Device device;
    Mark end;
    c10::intrusive_ptr<c10::ivalue::Future> future;
};

class Group : public c10d::Backend {
  public:
    Group(int rank, int size, std::vector<int> files, std::chrono::milliseconds timeout)
        : Backend(rank, size),
          communicator_(new Communicator{rank, size, std::move(files), timeout}) {
        std::thread(watchdog, std::weak_ptr(communicator_)).detach();
    }
    const std::string getBackendName() const override {
        return "simccl";
    }
    void setSequenceNumberForGroup() override {
    }
    uint64_t getSequenceNumberForGroup() override {
        return sequence_;
    }
    void setTimeout(std::chrono::milliseconds timeout) override {
        communicator_->timeout = timeout;
    }
    void shutdown() override {
        if (stream_) {
            synchronize(*stream_);
        }
    }

    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
        return run(OpType::ALLREDUCE, tensors.at(0), tensors, reducer(options.reduceOp));
    }
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
        Combine combine = options.rootRank == rank_ ? reducer(options.reduceOp) : row(rank_);
        return run(OpType::REDUCE, tensors.at(0), tensors, combine);
    }
    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
        return run(OpType::BROADCAST, tensors.at(0), tensors, row(options.rootRank));
    }
    WorkPtr allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &) override {
        return run(OpType::ALLGATHER, inputs.at(0), outputs.at(0), std::identity());
    }
    WorkPtr _allgather_base(Tensor &output, Tensor &input,
                            const c10d::AllgatherOptions &) override {
        return run(OpType::_ALLGATHER_BASE, input, {output}, std::identity());
    }
    WorkPtr _reduce_scatter_base(Tensor &output, Tensor &input,
                                 const c10d::ReduceScatterOptions &options) override {
        return run(OpType::_REDUCE_SCATTER_BASE, input, {output},
                   [reduce = reducer(options.reduceOp), rank = rank_, size = size_](
                       const Tensor &all) { return reduce(all).view({size, -1})[rank]; });
    }

    // One collective for each tensor. They share a stream, so the last stands for all.
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options) override {
        WorkPtr last;
        for (Tensor &tensor : tensors) {
            last = run(OpType::ALLREDUCE, tensor, {tensor}, reducer(options.reduceOp));
        }
        return last;
    }
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) override {
        WorkPtr last;
        for (size_t i = 0; i < inputs.size(); ++i) {
            last = _allgather_base(outputs[i], inputs[i], options);
        }
        return last;
    }
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) override {
        WorkPtr last;
        for (size_t i = 0; i < inputs.size(); ++i) {
            last = _reduce_scatter_base(outputs[i], inputs[i], options);
        }
        return last;
    }

    WorkPtr barrier(const c10d::BarrierOptions &) override {
        Tensor token = at::zeros({1}, stream_ ? stream_->device() : Device(kType, current_index));
        return run(OpType::BARRIER, token, {token}, reducer(c10d::ReduceOp::SUM));
    }

  private:
    using Combine =
        std::function<Tensor(const Tensor &all)>; // from one row per rank to our outputs

    static Combine row(int64_t rank) {
        return [rank](const Tensor &all) { return all[rank]; };
    }

    static Combine reducer(c10d::ReduceOp::RedOpType op) {
        using Op = c10d::ReduceOp;
        if (op == Op::SUM) {
            return [](const Tensor &all) { return all.sum(0); };
        }
        if (op == Op::AVG) {
            return [](const Tensor &all) { return all.sum(0) / all.size(0); };
        }
        if (op == Op::PRODUCT) {
            return [](const Tensor &all) { return all.prod(0); };
        }
        if (op == Op::MIN) {
            return [](const Tensor &all) { return all.amin(0); };
        }
        TORCH_CHECK(op == Op::MAX, "simccl does not support this reduction");
        return [](const Tensor &all) { return all.amax(0); };
    }

    WorkPtr run(OpType kind, const Tensor &input, const Tensors &outputs, Combine combine) {
        std::lock_guard lock(mutex_);
        if (!stream_) {
            stream_ = stream_on(input.device().index(), next_stream_++);
        }
        Tensors targets;
        for (const Tensor &output : outputs) {
            targets.push_back(on_host(output));
        }
        OpType sent = kind == OpType::BARRIER ? OpType::ALLREDUCE : kind;
        Header header{++sequence_, int64_t(sent), int64_t(input.nbytes()), 0};
        wait_for(*stream_, record(current_stream(input.device().index())));
        launch(*stream_, {[=, link = communicator_,
                           source = on_host(input)](double &clock) mutable {
            Unobserved scope;
            if (!header.arrival) {
                header.arrival = clock;
                link->post(header, source.contiguous());
            }
            clock = link->last_arrival(header) + kLinkSeconds + header.bytes / kLinkBytesPerSecond;
            if (std::isinf(clock)) {
                return false;
            }
            Tensor rows = combine(link->read_all(header, source))
                              .reshape({int64_t(targets.size()), targets[0].numel()});
            for (size_t i = 0; i < targets.size(); ++i) {
                targets[i].copy_(rows[i].view(targets[i].sizes()));
            }
            return true;
        }});
        auto work = c10::make_intrusive<Collective>(rank_, kind, *stream_, outputs);
        std::lock_guard watched(communicator_->mutex);
        communicator_->pending.push_back(
            {work->end, now(),
             c10::str("SeqNum=", sequence_, ", OpType=", c10d::opTypeToString(sent), ", NumelIn=",
                      input.numel(), ", NumelOut=", outputs.size() * outputs[0].numel())});
        return work;
    }

    static inline std::atomic<c10::StreamId> next_stream_{100}; // beyond the pool's ids
    std::shared_ptr<Communicator> communicator_;
    std::mutex mutex_;
    std::optional<Stream> stream_;
    int64_t sequence_ = 0;
};

// DDP times its first 10 iterations and every 100th. Reading those times blocks the host.
struct DdpTimer : c10d::Timer {
    explicit DdpTimer(Device device) : index(device.index()) {
    }
    void record(Event event) override {
        Timer::record(event);
        marks[event] = simgpu::record(current_stream(index));
    }
    std::optional<int64_t> measureDifference(Event first, Event second) override {
        if (!marks[first] || !marks[second]) {
            return {};
        }
        block_until([&] { return passed(marks[first]) && passed(marks[second]); });
        int64_t nanoseconds = (*marks[second] - *marks[first]) * 1e9;
        return nanoseconds < 0 ? std::nullopt : std::optional(nanoseconds);
    }
    DeviceIndex index;
    std::map<Event, Mark> marks;
};
} // namespace simgpu
