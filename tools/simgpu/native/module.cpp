// The one translation unit: registers the device, and binds what Python needs.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/csrc/utils/pybind.h>

#include "collectives.h"

namespace simgpu {
void work(double ms, int kernels) {
    TORCH_CHECK_VALUE(ms >= 0 && kernels > 0, "work needs ms >= 0 and kernels > 0");
    for (int i = 0; i < kernels; ++i) {
        kernel(current_stream(), ms / 1e3 / kernels);
    }
}

Tensor work_in_both_passes(double forward_ms, double backward_ms, int kernels,
                           const Tensor &input) {
    TORCH_CHECK(input.is_privateuseone(), "Work needs a simgpu tensor, not one on ",
                input.device());
    c10::DeviceGuard guard(input.device());
    work(forward_ms, kernels);
    Tensor output = input.clone();
    if (output.requires_grad()) {
        output.register_hook([=](const Tensor &) { work(backward_ms, kernels); });
    }
    return output;
}

void lazy_init() {
    TORCH_CHECK(!sim.forked, "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
                             "multiprocessing, you must use the 'spawn' start method");
    torch::utils::register_fork_handler_for_device_init(kType);
    start();
}

PYBIND11_MODULE(_simgpu, m) {
    c10::SetAllocator(kType, device_allocator);
    c10::impl::registerDeviceGuard(kType, new Guard);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    c10d::TimerRegistry()->Register(
        kType, [](Device device) { return std::make_unique<DdpTimer>(device); });

    py::call_guard<py::gil_scoped_release> no_gil;
    m.def("work", work, py::arg("ms"), py::arg("kernels") = 1, no_gil);
    m.def("work_in_both_passes", work_in_both_passes, no_gil);
    m.def(
        "fault",
        [] { kernel(current_stream(), kKernelSeconds, [] { TORCH_CHECK(false, "false"); }); },
        no_gil);
    m.attr("DEVICES") = kDevices;
    m.def("lazy_init", lazy_init);
    m.def("is_initialized", [] { return sim.started && !sim.forked; });
    m.def("is_in_bad_fork", [] { return sim.forked.load(); });
    m.def("is_capturing", [] {
        check();
        return false;
    });
    m.def("generator", [](int index) { return default_generator(index); });
    m.def("set_spin", [](bool spin) { sim.spin = spin; });
    m.def("set_memory_limit", [](int64_t bytes) { memory.capacity = bytes; });
    m.def("set_speed", [](double speed) {
        TORCH_CHECK_VALUE(speed > 0, "speed must be positive");
        sim.speed = speed;
    });
    m.def("group",
          [](int rank, int size, std::vector<int> files, std::chrono::milliseconds timeout) {
              return c10::intrusive_ptr<c10d::Backend>(
                  c10::make_intrusive<Group>(rank, size, std::move(files), timeout));
          });
}
} // namespace simgpu
