"""What torch's frames in a stack mean."""

from stepscope.runs._capture.adapters.frame_rules import FrameRules

RULES = FrameRules(
    model=(
        "torch/nn/modules/",
        "torch/nn/functional.py",
        "torch/_functorch/",
        "torch/_inductor/output_code.py",
    ),
    communication=(
        "torch/distributed/",
        "torch/nn/parallel/distributed.py",
        "torch/autograd/graph.py",
    ),
    backward_engine=("torch/autograd/graph.py",),
    compiler=("torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py"),
    fetching=("torch/utils/data/_utils/fetch.py",),
    hook_callers=("torch/optim/optimizer.py",),
    worker_functions=("_worker_loop",),
)
