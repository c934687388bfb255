"""`save_memory` itself: find the parts, check them, replace their `forward`, and report."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from torch import nn

from stepscope.options._errors import OptionError
from stepscope.options._registry import REGISTRY
from stepscope.options._scope import OptionsScope
from stepscope.options.nn._applied import Applied
from stepscope.options.nn._save_memory import check
from stepscope.options.nn._save_memory.forwards import HeadForward, MlpForward, ModelForward
from stepscope.options.nn._save_memory.replacement import Replacement, replacement_of

# Only a class with such a name is tried as an MLP. It must then pass the check.
_MLP = re.compile("mlp|feedforward|ffn", re.IGNORECASE)


def _language_model(model: nn.Module) -> Any:
    """The Hugging Face model, which may be inside wrappers such as peft's or torch.compile's."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"save_memory takes a torch.nn.Module, not {model!r}")
    module: Any
    for module in model.modules():
        if hasattr(type(module), "get_output_embeddings"):
            if isinstance(module.get_output_embeddings(), nn.Module):
                return module
            break
    raise OptionError(
        "save_memory takes a Hugging Face model with a language-model head, such as one from "
        f"AutoModelForCausalLM, and this {type(model).__name__} has none. For other models, use "
        "linear_cross_entropy and chunked."
    )


def _refusal(model: nn.Module, reason: str) -> OptionError:
    return OptionError(
        f"save_memory left this {type(model).__name__} as it was, because {reason}. You can still "
        "use linear_cross_entropy and chunked by hand."
    )


def _remove(model: nn.Module) -> list[Replacement]:
    """Take every replacement off `model`. Returns those that were in force."""
    found = [each for each in map(replacement_of, model.modules()) if each and each.active]
    for replacement in found:
        replacement.remove()
    return found


def _compare(model: Any, forward: ModelForward, expected: check.Outcome) -> float:
    """The largest difference from the model's own results, or an error if that is too large."""

    def run(batch: dict[str, Any]) -> Any:
        output, chunked = forward.run_deferring((), batch)
        if not chunked:
            raise _refusal(
                model, "its loss needs the full logits, or its head has hooks that need them"
            )
        return output

    # Half partials would differ because the user asked for that.
    partialtype = REGISTRY.get("partialtype") and "float"
    try:
        with OptionsScope(partialtype=partialtype, serial_factor=3, serial_mode="input_channels"):
            actual = check.outcome(model, run)
    except OptionError:
        raise
    except Exception as error:
        raise _refusal(model, f"it fails in chunks ({error})") from error
    differences = list(map(check.difference, actual, expected))
    for name, difference in zip(actual._fields, differences, strict=True):
        if not difference <= check.tolerance(model):
            raise _refusal(model, f"chunks change its {name} by a share of {difference:.1e}")
    return max(differences)


def _install(model: Any) -> tuple[list[nn.Module], dict[nn.Module, str], float]:
    """Returns the MLPs that are now chunked, those that are not and why, and the check's error."""
    head = model.get_output_embeddings()
    candidates = [module for module in model.modules() if _MLP.search(type(module).__name__)]
    try:
        with check.recorded_calls([head, *candidates]) as calls:
            expected = check.outcome(model, lambda batch: model.forward(**batch))
    except Exception as error:
        raise _refusal(
            model,
            f"it cannot be checked on a few input_ids and labels ({error}). If it needs its device "
            "to run, move it there first",
        ) from error
    if reason := check.why_not_token_wise(head, calls.get(head)):
        raise _refusal(model, f"its head {reason}")

    mlps, skipped, covered = [], {}, set(head.modules())
    for module in candidates:
        if module not in covered:
            if reason := check.why_not_token_wise(module, calls.get(module)):
                skipped[module] = reason
            else:
                mlps.append(module)
                covered.update(module.modules())
    for mlp in mlps:
        MlpForward.install(mlp)
    HeadForward.install(head)
    return mlps, skipped, _compare(model, ModelForward.install(model), expected)


def _patterns(names: Iterable[str]) -> str:
    """`names`, with those that differ only in their numbers written as one pattern."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(re.sub(r"\b\d+\b", "*", name), []).append(name)
    return ", ".join(pattern if len(same) > 1 else same[0] for pattern, same in groups.items())


def save_memory(model: nn.Module) -> Applied:
    """Give a Hugging Face causal language model the chunked loss and chunked MLPs, in place::

        print(save_memory(model))
        model(input_ids, labels=input_ids).loss.backward()

    The chunks obey the options in force at each forward pass, such as `memory_budget`. Given
    labels, the model computes its `logits` only if you read them. Do that before the weights
    change, or it raises `StepscopeError`.

    The model must be able to run, since this checks its loss, logits and gradient on a few tokens
    before and after the change. If they differ, it raises `OptionError` and changes nothing. The
    result's `undo` restores the model, however often this was called on it.
    """
    language_model = _language_model(model)
    earlier = _remove(language_model)
    try:
        mlps, skipped, difference = _install(language_model)
    except BaseException:
        _remove(language_model)
        for replacement in earlier:
            replacement.install(replacement.module)
        raise

    names = {module: name for name, module in model.named_modules()}
    head = names[language_model.get_output_embeddings()]
    chunked = [names[mlp] for mlp in mlps]
    lines = [
        f"save_memory changed {type(language_model).__name__}:",
        f"  chunked loss: {head}",
        f"  chunked MLPs: {len(mlps)}" + (f" ({_patterns(chunked)})" if mlps else ""),
    ]
    for reason in dict.fromkeys(skipped.values()):
        left = _patterns(names[module] for module in skipped if skipped[module] == reason)
        lines.append(f"  left whole: {left}, which {reason}")
    lines.append(f"  checked: its own loss, logits and gradient are within {difference:.0e}")
    summary = "\n".join(lines)
    REGISTRY.get("logger").info("%s", summary)
    return Applied(
        _layers=(*chunked, head),
        _undo=functools.partial(_remove, language_model),
        _summary=summary,
    )
