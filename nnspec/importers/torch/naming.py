"""Which module is running, and the names that layers, parameters and refusals take from that."""

import inspect
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from traceback import walk_stack, walk_tb
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from nnspec import limits
from nnspec.errors import InputError, SpecError
from nnspec.importers.torch.ledger import Ledger

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), "<")


@dataclass
class _Call:
    module: nn.Module
    path: str
    since: int
    """How many entries the draft had before it."""
    is_leaf: bool = True


class Names:
    def __init__(self, root: nn.Module, ledger: Ledger) -> None:
        self._ledger, self._draft = ledger, ledger.draft
        self._running = [_Call(root, "", 0)]
        self._paths: dict[int, list[str]] = {}
        self._calls: Counter[str] = Counter()
        modules = list(islice(root.named_modules(remove_duplicate=False), limits.LAYERS.most + 1))
        limits.LAYERS.check(len(modules), "the module")
        for path, module in modules:
            self._paths.setdefault(id(module), []).append(path)
        watched = (own for own in root.modules() if own is not root)
        self._hooks = [
            hook
            for own in watched
            if not isinstance(own, torch.jit.ScriptModule)
            for hook in (
                own.register_forward_pre_hook(self._enter, prepend=True),
                own.register_forward_hook(self._leave),
            )
        ]
        tensors = [*root.named_buffers(), *root.named_parameters()][::-1]
        self._tensors = {tensor.untyped_storage(): path for path, tensor in tensors}

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    @property
    def module(self) -> nn.Module:
        return self._running[-1].module

    @property
    def current(self) -> str | None:
        return _layer_name(self._running[-1].path)

    def of_tensor(self, tensor: Any) -> str | None:
        """What its module calls a parameter or a buffer."""
        path = self._tensors.get(tensor.untyped_storage()) if isinstance(tensor, Tensor) else None
        return path and path.rpartition(".")[2]

    def of_owner(self, parameter: Tensor | None) -> str | None:
        """The name of a module whose parameter is used although no hook saw it called, as in TorchScript."""
        path = self._tensors.get(parameter.untyped_storage(), "") if parameter is not None else ""
        owner = path.rpartition(".")[0]
        is_own = any(call.path == owner for call in self._running) or self._calls[owner]
        return None if is_own else _layer_name(owner)

    def refusal(self, cause: str, error: Exception | None = None) -> InputError:
        """An error that names the running module and any line of the user's code, here or where `error` arose."""
        call = self._running[-1]
        kind = type(call.module).__name__
        text = f"module {call.path} ({kind}): {cause}" if call.path else f"{kind}: {cause}"
        frames = reversed(list(walk_tb(error.__traceback__))) if error else walk_stack(inspect.currentframe())
        for frame, line in frames:
            if frame.f_code.co_name in ("_call_impl", "_run"):  # The module's code ends here.
                break
            if not frame.f_code.co_filename.startswith(_LIBRARIES):
                return InputError(f"{text} ({Path(frame.f_code.co_filename).name}, line {line})")
        return InputError(text)

    def training_refusal(self) -> InputError:
        return self.refusal(
            "it stays in training mode, where its values are random or depend on the batch; "
            "call eval() first, and replace any module that this leaves on"
        )

    def _enter(self, module: nn.Module, _: Any) -> None:
        # A module that is held in several places takes their names in turn.
        paths = self._paths[id(module)]
        path = min(paths, key=lambda path: (not path.startswith(self._running[-1].path), self._calls[path]))
        self._calls[path] += 1
        self._running.append(_Call(module, path, len(self._draft.entries)))

    def _leave(self, module: nn.Module, _: Any, result: Any) -> None:
        while (call := self._running.pop()).module is not module:  # It may have caught another's error.
            pass
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if (tensor := next(filter(self._ledger.depends, tree_leaves(result)), None)) is not None:
                self._running[-1].is_leaf &= len(self._draft.entries) == call.since
                if name := _layer_name(call.path):
                    try:
                        self._name(tensor, name, call)
                    except (SpecError, InputError):
                        return  # Whatever reads the tensor meets this again.

    def _name(self, tensor: Tensor, name: str, call: _Call) -> None:
        draft, flow = self._draft, self._ledger.read(tensor)
        x, chosen = flow.value, call.is_leaf and not call.path.rpartition(".")[2].isdecimal()
        is_rearranged = (x.shape != draft.shape_of(x.source) or not x.in_order) and 0 not in tensor.stride()
        if x.source >= call.since:
            draft.offer_name(x, name, chosen)
        elif isinstance(call.module, nn.Flatten) and len(x.shape) == 1:
            self._ledger.place(tensor, flow.holding(draft.flatten(x, name)))
        elif call.is_leaf and is_rearranged and not isinstance(call.module, _LEFT_OUT):
            self._ledger.place(tensor, flow.holding(draft.named(x, name, call.since, chosen)))


_LEFT_OUT = (nn.Identity, nn.modules.dropout._DropoutNd)


def _layer_name(path: str) -> str | None:
    parts = [part for part in path.split(".") if part != "_orig_mod"]  # torch.compile adds that.
    return None if all(part.isdecimal() or not part for part in parts) else "_".join(parts)
