// Operators: the CPU's kernels, run on CPU views of device memory, plus a simulated duration.
#pragma once
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "device.h"

namespace simgpu {
using at::Tensor, c10::IValue, torch::jit::Stack;
using Tensors = std::vector<Tensor>;

constexpr double kMemoryBytesPerSecond = 1e12, kBusBytesPerSecond = 2e10;
constexpr size_t kStagedBytes = 64 << 10; // a pageable upload this small need not wait

// Hides our CPU calls from autograd, autocast, dispatch modes and the profiler.
struct Unobserved {
    c10::impl::ForceDispatchKeyGuard keys{c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
                                          c10::default_excluded_set |
                                              c10::autograd_dispatch_keyset_with_ADInplaceOrView};
    at::DisableRecordFunctionGuard profiler;
};

// A CPU tensor that a task may keep: a view of device or pinned memory, or a copy of pageable
// memory. It has no Python object, so no task ever needs the GIL.
inline Tensor on_host(const Tensor &tensor) {
    Block *block = block_of(tensor.storage());
    if (!block) {
        TORCH_CHECK(tensor.is_cpu(), "simgpu did not allocate this ", tensor.device(), " tensor");
        Unobserved scope;
        Tensor copy = tensor.clone();
        if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
            copy.unsafeGetTensorImpl()->set_wrapped_number(true);
        }
        return copy;
    }
    using Bytes = std::shared_ptr<void>;
    auto release = [](void *share) { delete static_cast<Bytes *>(share); };
    c10::DataPtr data(block->bytes.get(), new Bytes(block->bytes), release, at::kCPU);
    c10::Storage storage({}, tensor.storage().nbytes(), std::move(data), c10::GetCPUAllocator(),
                         true);
    Tensor view = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
    view._set_conj(tensor.is_conj());
    view._set_neg(tensor.is_neg());
    return view;
}

inline IValue map_tensors(const IValue &value,
                          const std::function<Tensor(const Tensor &)> &change) {
    if (value.isTensor() && value.toTensor().defined()) {
        return change(value.toTensor());
    }
    if (!value.isTensorList() && !value.isOptionalTensorList()) {
        return value;
    }
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue &item : value.toListRef()) {
        list.push_back(map_tensors(item, change));
    }
    return list;
}

inline void collect(const IValue &value, Tensors &into) {
    if (value.isTensor() && value.toTensor().defined()) {
        into.push_back(value.toTensor());
    }
    if (value.isList()) {
        for (const IValue &item : value.toListRef()) {
            collect(item, into);
        }
    }
}

// The tensors that a call writes: its mutable arguments, then its new results.
inline Tensors outputs_of(const c10::FunctionSchema &schema, const Stack &arguments,
                          const Stack &results) {
    Tensors outputs;
    for (size_t i = 0; i < arguments.size(); ++i) {
        if (auto *alias = schema.arguments()[i].alias_info(); alias && alias->isWrite()) {
            collect(arguments[i], outputs);
        }
    }
    for (size_t i = 0; i < results.size(); ++i) {
        if (!schema.returns()[i].alias_info()) {
            collect(results[i], outputs);
        }
    }
    return outputs;
}

struct Outcome {
    Stack results;
    Tensors outputs;
};

inline Outcome call_on_cpu(const c10::OperatorHandle &op, const Stack &arguments, uint64_t seed) {
    Unobserved scope;
    Stack stack = arguments;
    for (IValue &value : stack) {
        if (value.isDevice()) {
            value = Device(at::kCPU);
        }
        if (value.isGenerator()) {
            value = at::detail::createCPUGenerator(seed);
        }
    }
    op.callBoxed(stack);
    return {stack, outputs_of(op.schema(), arguments, stack)};
}

// Learns the shapes of the outputs from harmless inputs, while the real ones are unknown or bad.
inline Outcome rehearse(const c10::OperatorHandle &op, Stack arguments) {
    Unobserved scope;
    for (IValue &value : arguments) {
        value = map_tensors(value, [](const Tensor &tensor) {
            if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
                return tensor;
            }
            return at::empty_like(tensor).fill_(
                at::isIntegralType(tensor.scalar_type(), false) ? 0 : 1);
        });
    }
    return call_on_cpu(op, arguments, 0);
}

inline void deliver(const Tensors &from, const Tensors &to) {
    Unobserved scope;
    for (size_t i = 0; i < to.size(); ++i) {
        if (to[i].const_data_ptr() != from[i].const_data_ptr()) {
            to[i].copy_(from[i]);
        }
    }
}

inline const Tensor &resize_tensor(const Tensor &self, at::IntArrayRef size,
                                   std::optional<at::MemoryFormat> format) {
    size_t bytes =
        at::detail::computeStorageNbytesContiguous(size, self.itemsize(), self.storage_offset());
    if (bytes > self.storage().nbytes() && self.sizes() != size) {
        resize_storage(self.storage(), bytes);
    }
    return at::native::resize_(self, size, format);
}

inline Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                            std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                            std::optional<Device> device, std::optional<bool>) {
    c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_strided_generic(size, stride, device_allocator,
                                             c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                             c10::dtype_or_default(dtype));
}

inline Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
                    std::optional<at::Layout>, std::optional<Device> device, std::optional<bool>,
                    std::optional<at::MemoryFormat> format) {
    c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_generic(size, device_allocator,
                                     c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                     c10::dtype_or_default(dtype), format);
}

inline void run_operator(const c10::OperatorHandle &op, Stack *stack) {
    const c10::FunctionSchema &schema = op.schema();
    Stack given = torch::jit::pop(*stack, schema.arguments().size()), arguments;
    bool needs_values =
        op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
    DeviceIndex index = -1;
    double bytes = 0;
    for (const IValue &value : given) {
        if (value.isDevice()) {
            index = value.toDevice().index();
        }
    }
    for (const IValue &value : given) {
        arguments.push_back(map_tensors(value, [&](const Tensor &tensor) {
            if (!tensor.is_cpu()) {
                index = tensor.device().index();
            }
            bytes += tensor.nbytes();
            TORCH_CHECK(!tensor.is_cpu() || !tensor.dim() || !value.isTensor() ||
                            schema.name().starts_with("aten::_foreach"),
                        "Expected all tensors to be on the same device, but found at least two "
                        "devices, simgpu and cpu!");
            needs_values |=
                value.isOptionalTensorList() && tensor.scalar_type() == at::kBool; // a mask index
            return on_host(tensor);
        }));
    }
    Stream stream = current_stream(index);

    uint64_t seed = 0; // drawn at launch, so that holding a task does not change its random numbers
    if (auto i = schema.argumentIndexWithName("generator")) {
        at::Generator generator =
            given[*i].isGenerator() ? given[*i].toGenerator() : default_generator(index);
        std::lock_guard lock(generator.mutex());
        seed = generator.get<at::CPUGeneratorImpl>()->random64();
        arguments[*i] = at::detail::getDefaultCPUGenerator(); // a placeholder for call_on_cpu
    }

    if (needs_values) {
        synchronize(stream);
    }
    std::optional<Outcome> real;
    if (needs_values || !is_held(stream)) {
        try {
            real = call_on_cpu(op, arguments, seed);
        } catch (const c10::Error
                     &) { // bad shapes raise again in rehearsal; bad values fail on the device
            if (needs_values) {
                throw;
            }
        }
    }
    Outcome outcome = real ? *real : rehearse(op, arguments);

    for (size_t i = 0; i < outcome.results.size(); ++i) {
        const c10::AliasInfo *alias = schema.returns()[i].alias_info();
        IValue &result = outcome.results[i];
        for (size_t j = 0; alias && j < given.size(); ++j) {
            if (auto *other = schema.arguments()[j].alias_info(); other && *other == *alias) {
                result = given[j];
            }
        }
        if (!alias) {
            result = map_tensors(result, [&](const Tensor &like) {
                return empty_strided(like.sizes(), like.strides(), like.scalar_type(), {},
                                     stream.device(), {});
            });
        }
        stack->push_back(result);
    }
    Tensors targets = outputs_of(schema, given, outcome.results);
    for (size_t i = 0; i < targets.size(); ++i) {
        if (const Tensor &like = outcome.outputs[i]; targets[i].sizes() != like.sizes()) {
            resize_tensor(targets[i], like.sizes(), {});
            targets[i].unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides());
        }
        targets[i] = on_host(targets[i]);
    }
    double seconds = kKernelSeconds + bytes / kMemoryBytesPerSecond;
    if (!real) {
        return kernel(stream, seconds,
                      [=] { deliver(call_on_cpu(op, arguments, seed).outputs, targets); });
    }
    deliver(outcome.outputs, targets);
    if (!needs_values || !targets.empty()) {
        kernel(stream, seconds);
    }
}

inline Tensor &copy(Tensor &self, const Tensor &source, bool non_blocking) {
    Unobserved scope;
    Stream stream = current_stream((self.is_cpu() ? source : self).device().index());
    Tensor from = on_host(source).expand(self.sizes());
    bool crosses = self.is_cpu() || source.is_cpu();
    double seconds =
        kKernelSeconds + self.nbytes() / (crosses ? kBusBytesPerSecond : kMemoryBytesPerSecond);
    Block *pinned = crosses ? block_of((self.is_cpu() ? self : source).storage()) : nullptr;
    check();
    if (pinned && non_blocking) {
        pinned->copied = true;
    }
    if (!self.numel()) {
        return self;
    }

    if (!self.is_cpu()) {
        if (pinned && pinned->landed) {
            launch(stream, {[landed = pinned->landed](double &) { return landed->load(); }});
        }
        kernel(stream, seconds, [from, to = on_host(self)] { deliver({from}, {to}); });
        if (crosses && !(non_blocking && (pinned || self.nbytes() <= kStagedBytes))) {
            synchronize(stream);
        }
        return self;
    }
    Tensor transit = at::empty_like(self);
    Action read = [=] { deliver({from}, {transit}); };
    if (pinned && non_blocking) {
        pinned->landed = std::make_shared<std::atomic<bool>>(false);
        kernel(stream, seconds, read, [transit, to = on_host(self), landed = pinned->landed] {
            deliver({transit}, {to});
            *landed = true;
        });
        return self;
    }
    kernel(stream, seconds, read);
    synchronize(stream);
    return self.copy_(transit);
}

// The CPU's version would draw from the CPU's generator.
inline std::tuple<Tensor, Tensor> dropout(const Tensor &input, double p,
                                          std::optional<bool> train) {
    double keep = train.value_or(true) ? 1 - p : 1;
    Tensor mask = at::empty_like(input, at::kBool).bernoulli_(keep);
    return {input.mul(mask).mul_(keep ? 1 / keep : 0), mask};
}

// For operators that touch only sizes and strides, the CPU's kernel suits any device.
inline void run_on_metadata(const c10::OperatorHandle &op, Stack *stack) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
    m.impl("empty.memory_format", empty);
    m.impl("empty_strided", empty_strided);
    m.impl("resize_", resize_tensor);
    m.impl("copy_", copy);
    m.impl("native_dropout", dropout);
    m.impl("record_stream", [](Tensor &, Stream) {});
    for (const char *name : {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real",
                             "view_as_complex", "is_set_to", "set_.source_Tensor",
                             "set_.source_Storage", "set_.source_Storage_storage_offset"}) {
        m.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_metadata>());
    }
    // Left alone, these would refuse an unknown device, or fall apart into more kernels than on
    // CUDA.
    std::vector<std::string> whole = {"convolution", "convolution_backward", "native_layer_norm",
                                      "native_group_norm"};
    for (const c10::OperatorName &op : c10::Dispatcher::singleton().getAllOpNames()) {
        if (op.name.starts_with("aten::_foreach_") && op.name != "aten::_foreach_copy_") {
            whole.push_back(c10::toString(op));
        }
    }
    for (const std::string &name : whole) {
        m.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<run_operator>());
    }
}
TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
    m.fallback(torch::CppFunction::makeFromBoxedFunction<run_operator>());
}
TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) {
    m.fallback(torch::CppFunction::makeFallthrough());
}
} // namespace simgpu
