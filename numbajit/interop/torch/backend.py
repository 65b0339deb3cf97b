"""`torch.compile(backend="numbajit")`: each graph that Dynamo captures goes through `jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.utils.checkpoint import checkpoint

from numbajit.interop.torch.expressions import function_of
from numbajit.interop.torch.launch_op import call_kernel
from numbajit.tracing.capture.describing import has_own_rules
from numbajit.tracing.function import jit

# By the names of the functions with which a graph enters modes.
_MODES = {"_enter_autocast": torch.autocast, "_enter_inference_mode": torch.inference_mode}
_EXITS = "_exit_autocast", "_exit_inference_mode"


def compile_graph(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    _restore_checkpoints(module)
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    numbers = _take_numbers(graph)
    tensors = [x for n, x in enumerate(examples) if torch.is_tensor(x) and n not in numbers]
    devices = {tensor.device for tensor in tensors}
    is_fusable = len(devices) == 1 and devices.pop().type in ("cpu", "cuda")
    if not is_fusable or any(map(has_own_rules, tensors)):
        return module.forward
    _reveal_kernels(graph)
    _spell_modes_as_contexts(graph)
    # As a method it would count as PyTorch's own code, which the tracer does not follow.
    rewritten = fx.GraphModule(module, graph)
    traced = jit(functools.partial(type(rewritten).forward, rewritten))
    if not numbers:
        return traced

    def with_numbers(*given: Any) -> Any:
        arguments = list(given)
        for position in numbers:
            arguments[position] = given[position].item()
        return traced(*arguments)

    return with_numbers


def _checkpoint(body: fx.GraphModule, *args: Any, **options: Any) -> Any:
    if context_fn := body.meta.get("_checkpoint_context_fn"):
        options["context_fn"] = context_fn
    return checkpoint(body.forward, *args, **options | {"use_reentrant": False})


def _restore_checkpoints(module: fx.GraphModule) -> None:
    """Dynamo's op is meant for AOTAutograd. If run, it draws new random numbers in the backward."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            for node in each.graph.find_nodes(op="call_function", target=tag_activation_checkpoint):
                node.target = _checkpoint
            each.recompile()


def _take_numbers(graph: fx.Graph) -> list[int]:
    """Dynamo passes a float as a CPU's tensor. Have the graph take it as a float, and say where."""
    positions = []
    for position, node in enumerate(graph.find_nodes(op="placeholder", sort=True)):
        example = node.meta.get("example_value")
        is_number = torch.is_tensor(example) and example.is_cpu and not example.ndim
        if is_number and all((x.op, x.target) == ("call_method", "item") for x in node.users):
            positions.append(position)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)
    return positions


def _reveal_kernels(graph: fx.Graph) -> None:
    """Call them in code that the tracer follows, so that they fuse."""
    for node in graph.find_nodes(op="call_function", target=call_kernel):
        expression, *leaves = node.args
        node.target, node.args = function_of(expression, len(leaves)), tuple(leaves)


def _spell_modes_as_contexts(graph: fx.Graph) -> None:
    """Dynamo's private functions would make the traced function live."""

    def enter(node: fx.Node, kind: Any, args: Any) -> fx.Node:
        node.target, node.args = kind, args
        with graph.inserting_after(node):
            graph.call_method("__enter__", (node,))
        return node

    def leave(node: fx.Node, mode: Any) -> None:
        node.op, node.target, node.args = "call_method", "__exit__", (mode, None, None, None)

    switches = []
    for node in list(graph.nodes):
        name = getattr(node.target, "__name__", "") if node.op == "call_function" else ""
        if name in _MODES:
            enter(node, _MODES[name], node.args)
        elif name in _EXITS:
            leave(node, node.args[0])
        elif node.target is torch._C._set_grad_enabled:
            switches.append(node)
    are_pairs = [node.args[0] for node in switches] == [False, True] * (len(switches) // 2)
    if are_pairs and torch.is_grad_enabled():
        for off, on in zip(switches[::2], switches[1::2], strict=True):
            leave(on, enter(off, torch.no_grad, ()))
