// Streams as queues of tasks on a virtual clock.
//
// A task does its arithmetic as early as it can, usually inside the call that launches it, and
// books an end time on CLOCK_MONOTONIC, which all processes share. A task behind a collective that
// some rank has yet to join knows neither its inputs nor its start: it is held for a native thread.
#pragma once
#include <c10/core/Stream.h>
#include <pthread.h>

#include <atomic>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <thread>

namespace simgpu {
using namespace std::chrono_literals;
using Action = std::function<void()>;
using Mark = std::shared_ptr<std::atomic<double>>; // when a stream gets there; infinite if unknown

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr int kDevices = 8;
constexpr size_t kQueueDepth = 1024;
constexpr double kKernelSeconds = 4e-6;

struct Task {
    std::function<bool(double &clock)> run; // moves the clock to its end; false means "not yet"
    Action land = nullptr;                  // what the host may see only after that end
    double time = 0;                        // the launch, and once it has run, the end
};

struct Queue {
    std::deque<Task> held, booked;
    double clock = 0;
    bool dead = false;
};

struct State {
    std::mutex mutex;
    std::condition_variable wake;
    std::map<std::pair<c10::DeviceIndex, c10::StreamId>, Queue> queues;
    int landings = 0;
    std::thread thread;
    std::atomic<bool> started{false}, exiting{false}, forked{false}, faulted{false}, spin{false};
    std::atomic<double> speed{1};
};
inline State &sim = *new State; // never destroyed: other threads outlive static destructors

inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

[[noreturn]] inline void fail(int code, const char *what) {
    throw c10::AcceleratorError({__func__, "simgpu", __LINE__}, code,
                                c10::str("CUDA error: ", what));
}

inline void check_fork() {
    if (sim.forked) {
        fail(3, "initialization error");
    }
}

inline void check() {
    check_fork();
    if (sim.faulted) {
        fail(710, "device-side assert triggered");
    }
}

// A task that throws stops its stream, and the host finds out when the clock gets there.
inline bool try_run(Queue &queue, Task &task) {
    double clock = std::max(queue.clock, task.time);
    try {
        if (queue.dead || !task.run(clock)) {
            return false;
        }
    } catch (const std::exception &error) {
        auto *own = dynamic_cast<const c10::Error *>(&error);
        queue.dead = true;
        task.land = [what = own ? own->msg() : error.what()] {
            fprintf(stderr, "block: [0,0,0], thread: [0,0,0] Assertion `%s` failed.\n",
                    what.c_str());
            sim.faulted = true;
        };
    }
    task.time = queue.clock = clock;
    task.run = nullptr;
    return true;
}

inline void book(Queue &queue, Task &&task) {
    if (task.land && sim.landings++ == 0) {
        sim.wake.notify_one();
    }
    queue.booked.push_back(std::move(task));
}

// Drops the tasks that have ended, and returns the time that it used.
inline double retire() {
    double time = now();
    for (auto &[id, queue] : sim.queues) {
        for (; !queue.booked.empty() && queue.booked.front().time <= time;
             queue.booked.pop_front()) {
            if (Action &land = queue.booked.front().land) {
                land();
                --sim.landings;
            }
        }
    }
    return time;
}

inline void run_held_tasks() {
    pthread_setname_np(pthread_self(), "simgpu");
    std::unique_lock lock(sim.mutex);
    while (!sim.exiting) {
        bool moved = false, holding = false;
        for (auto &[id, queue] : sim.queues) {
            for (; !queue.held.empty(); queue.held.pop_front(), moved = true) {
                Task &task = queue.held.front();
                lock.unlock();
                bool ran = try_run(queue, task);
                lock.lock();
                if (!ran) {
                    break;
                }
                book(queue, std::move(task));
            }
        }
        retire();
        for (auto &[id, queue] : sim.queues) {
            holding |= !queue.held.empty() && !sim.faulted;
        }
        if (moved || sim.exiting) {
            continue;
        }
        sim.wake.wait_for(lock, holding ? 500us : sim.landings ? 2ms : 1h);
    }
}

inline void start() {
    check_fork();
    if (sim.started.exchange(true)) {
        return;
    }
    sim.thread = std::thread(run_held_tasks);
    pthread_atfork(nullptr, nullptr, [] { sim.forked = true; });
    std::atexit([] {
        if (sim.forked) {
            return;
        }
        {
            std::lock_guard lock(sim.mutex);
            sim.exiting = true;
        }
        sim.wake.notify_one();
        sim.thread.join();
    });
}

inline Queue &queue_of(c10::Stream stream) {
    return sim.queues[{stream.device_index(), stream.id()}];
}

// Asks a question about the device as it is now. Like any CUDA call, this raises a pending error.
inline bool ask(const std::function<bool(double time)> &question) {
    start();
    std::lock_guard lock(sim.mutex);
    double time = retire();
    check();
    return question(time);
}

inline void block_until(const std::function<bool()> &ready) {
    while (!ready()) {
        sim.spin ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
    }
}

inline bool depth_below(c10::Stream stream, size_t limit) {
    return ask([&](double) {
        auto &q = queue_of(stream);
        return q.held.size() + q.booked.size() < limit;
    });
}

inline bool is_held(c10::Stream stream) {
    return ask([&](double) { return !queue_of(stream).held.empty(); });
}

inline bool passed(const Mark &mark) {
    return ask([&](double time) { return *mark <= time; });
}

inline void launch(c10::Stream stream, Task task) {
    block_until([&] { return depth_below(stream, kQueueDepth); });
    std::lock_guard lock(sim.mutex);
    Queue &queue = queue_of(stream);
    task.time = now();
    if (queue.held.empty() && try_run(queue, task)) {
        return book(queue, std::move(task));
    }
    queue.held.push_back(std::move(task));
    if (queue.held.size() == 1) {
        sim.wake.notify_one();
    }
}

inline void kernel(c10::Stream stream, double seconds, Action compute = nullptr,
                   Action land = nullptr) {
    auto run = [compute = std::move(compute), seconds = seconds / sim.speed](double &clock) {
        clock += seconds;
        if (compute) {
            compute();
        }
        return true;
    };
    launch(stream, {std::move(run), std::move(land)});
}

inline Mark record(c10::Stream stream) {
    auto mark = std::make_shared<std::atomic<double>>(INFINITY);
    launch(stream, {[mark](double &clock) {
               *mark = clock;
               return true;
           }});
    return mark;
}

inline void wait_for(c10::Stream stream, const Mark &mark) {
    launch(stream, {[mark](double &clock) {
               clock = std::max(clock, mark->load());
               return std::isfinite(clock);
           }});
}

inline void synchronize(c10::Stream stream) {
    if (depth_below(stream, 1)) {
        return;
    }
    block_until([mark = record(stream)] { return passed(mark); });
}
} // namespace simgpu
