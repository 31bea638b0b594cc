"""Muon and torch's AdamW as one optimiser, since Lightning's automatic optimisation takes only one."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler

from cpal.numerics.devices import has_arithmetic

Group = dict[str, Any]
State = dict[Tensor, dict[str, Any]]

MUON_MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""Keller Jordan's, as in `torch.optim.Muon`."""
MIN_NORM = 1e-7


class MuonAdamW(torch.optim.Optimizer):
    """Muon trains the weights of all layers but the first and the last, and AdamW trains the rest.

    Its groups and its state are those of any optimiser, so schedulers and checkpoints work as usual. A step never
    waits for the device, and can be captured in a CUDA graph.

    Args:
        parameters: in the order of the layers, and already on their device.
        lr: AdamW's learning rate.
        muon_lr: Muon's. At 0, AdamW trains everything.
        weight_decay: decoupled, for both.

    Example:
        >>> network = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
        >>> optimiser = MuonAdamW(network.parameters(), lr=0.003, muon_lr=0.02, weight_decay=0.05)
        >>> [(group["name"], len(group["params"])) for group in optimiser.param_groups]
        [('adamw', 5), ('muon', 1)]
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, muon_lr: float, weight_decay: float) -> None:
        parameters = list(parameters)
        weights = [weight for weight in parameters if weight.ndim > 1 and weight.requires_grad]
        hidden = weights[1:-1] if muon_lr else []
        hidden_ids = {id(weight) for weight in hidden}
        groups: list[Group] = [{"name": "adamw", "params": [each for each in parameters if id(each) not in hidden_ids]}]
        if hidden:
            groups.append({"name": "muon", "params": hidden, "lr": muon_lr})
        self._parts: list[_AdamW | _Muon] = []
        # "fused" tells `load_state_dict` to put AdamW's step counts on the parameters' device.
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "fused": True})

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._parts.append(_part(param_group, self.state))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` ends here too, with new groups and a new state."""
        super().__setstate__(state)
        for parameter, values in self.state.items():
            for name, value in values.items():
                if value.shape == parameter.shape:  # it may have been saved in another memory layout
                    values[name] = torch.empty_like(parameter).copy_(value)
        self._parts = [_part(group, self.state) for group in self.param_groups]

    def step(self, closure: Callable[[], Any] | None = None, scaler: GradScaler | None = None) -> Any:
        """Take one step.

        Args:
            closure: computes the loss and the gradients.
            scaler: the one that scaled the loss. `scaler.step(optimiser)` works too, but waits for the device.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        is_capturing = self.param_groups[0]["params"][0].is_cuda and torch.cuda.is_current_stream_capturing()
        if not is_capturing:
            self.send_rates()
        for part in self._parts:
            part.step(scaler)
        return loss

    def send_rates(self) -> None:
        """Write the groups' rates into the tensors that a step reads. Call it before a CUDA graph is replayed.

        A graph freezes Python numbers, so it could not follow a schedule otherwise.
        """
        for part in self._parts:
            part.send_rates()

    def release(self) -> None:
        """Free its memory now, whoever still holds the optimiser. It cannot step afterwards."""
        self.state.clear()
        self._parts.clear()


class _AdamW:
    """Steps one group by torch's fused AdamW."""

    def __init__(self, group: Group, state: State) -> None:
        first = group["params"][0]
        self.group = group
        self.lr = torch.zeros((), dtype=torch.float32, device=first.device)
        self.adamw = torch.optim.AdamW(group["params"], fused=True, capturable=first.is_cuda)
        self.adamw.state = state  # type: ignore[assignment]

    def send_rates(self) -> None:
        self.lr.fill_(self.group["lr"])
        self.adamw.param_groups[0].update(lr=self.lr, weight_decay=self.group["weight_decay"])

    def step(self, scaler: GradScaler | None) -> None:
        if scaler:
            scaler.step(self.adamw)  # the fused kernel itself skips a step that overflowed
        else:
            self.adamw.step()


class _Muon:
    """Steps one group as `torch.optim.Muon` does, but with a tensor as its rate, and in a precision that is quick.

    torch's always multiplies in bfloat16, which a processor without it emulates at a small fraction of its speed.
    """

    def __init__(self, group: Group, state: State) -> None:
        first = group["params"][0]
        self.group = group
        self.state = state
        self.lr, self.decay = first.new_zeros(2)
        self.dtype = torch.bfloat16 if has_arithmetic(first.device, torch.bfloat16) else torch.float32
        self.for_scaler = torch.optim.Optimizer(group["params"], {})  # a scaler finds gradients through an optimiser

    def send_rates(self) -> None:
        self.lr.fill_(self.group["lr"])
        self.decay.fill_(1 - self.group["lr"] * self.group["weight_decay"])

    @torch.no_grad()
    def step(self, scaler: GradScaler | None) -> None:
        weights = [weight for weight in self.group["params"] if weight.grad is not None]
        if scaler and scaler.is_enabled():
            # To skip a step that overflowed, the scaler would wait for the device. So those entries become 0 instead.
            scaler.unscale_(self.for_scaler)
            for weight in weights:
                weight.grad.nan_to_num_(0, 0, 0)
        for weight in weights:
            _as_matrix(weight).mul_(self.decay).addcmul_(self._update(weight), self.lr)

    def _update(self, weight: Any) -> Tensor:
        """What a step at the rate 1 adds to the weight's matrix. This advances its momentum."""
        gradient = _as_matrix(weight.grad)
        momentum = _as_matrix(self._momentum(weight)).lerp_(gradient, 1 - MUON_MOMENTUM)
        nesterov = gradient.lerp(momentum, MUON_MOMENTUM)
        direction = _orthogonalised(nesterov.to(self.dtype)).to(weight.dtype)
        outputs, inputs = direction.shape
        return direction.mul_(-math.sqrt(max(1, outputs / inputs)))

    def _momentum(self, weight: Tensor) -> Tensor:
        """It has the weight's shape, so that a checkpoint suits any memory layout."""
        if not self.state[weight]:
            self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return self.state[weight]["momentum_buffer"]


def _part(group: Group, state: State) -> _AdamW | _Muon:
    return _Muon(group, state) if group.get("name") == "muon" else _AdamW(group, state)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near to 1, by the Newton-Schulz iteration."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if is_tall else matrix  # its Gram matrix is the smaller one
    wide = wide / wide.norm().clamp(min=MIN_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        wide = torch.addmm(wide, polynomial, wide, beta=a)
    return wide.T if is_tall else wide


def _as_matrix(weight: Tensor) -> Tensor:
    """A (outputs, rest) view of a layer's weight that shares its memory, also in the channels-last layout."""
    values = weight.detach()
    if not values.is_contiguous():
        values = values.movedim(1, -1)
    return values.view(len(weight), -1)
