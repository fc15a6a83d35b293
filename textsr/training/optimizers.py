"""Optimizers whose learning rate is a tensor, so that a captured CUDA graph follows the schedule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from textsr.training.device import get_compute_dtype
from textsr.training.settings import OptimiserSettings

_WARMUP_FRACTION = 0.02
_DECAY_FRACTION = 0.8  # the final part of the run, over which the linear schedule decays to 0
_ADAMW_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with an approximately orthogonalized update for each weight tensor (Jordan et al., 2024).

    Unlike `torch.optim.Muon`, it accepts convolution weights. Updates are scaled to AdamW's typical RMS, so that both
    optimizers can use the same learning rate.

    Args:
        parameters: Tensors with two or more dimensions, of which the first is the output channel.
        lr: The learning rate, as a scalar tensor that a schedule modifies in place.
        weight_decay: The decoupled weight decay.
    """

    def __init__(self, parameters: list[Tensor], lr: Tensor, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every parameter, in one batched operation per shape. `closure` is ignored."""
        (group,) = self.param_groups
        parameters_by_shape = defaultdict(list)
        for parameter in group["params"]:
            parameters_by_shape[parameter.shape].append(parameter)
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        for shape, parameters in parameters_by_shape.items():
            gradients = [parameter.grad for parameter in parameters]
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 0.05)
            directions = _orthogonalize_matrices(torch.stack(torch._foreach_lerp(gradients, momenta, 0.95)).flatten(2))
            updates = directions.float() * (_ADAMW_UPDATE_RMS * max(directions.shape[1:]) ** 0.5)
            updates = updates + group["weight_decay"] * torch.stack(parameters).flatten(2)
            for parameter, update in zip(parameters, (updates * group["lr"]).unflatten(2, shape[1:]), strict=True):
                parameter.sub_(update)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Apply five quintic Newton-Schulz iterations, which bring every singular value of `matrices` close to 1."""
    if matrices.shape[1] > matrices.shape[2]:  # the transpose has the smaller Gram matrix
        return _orthogonalize_matrices(matrices.mT).mT
    x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(get_compute_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class ScheduledOptimizer:
    """The optimizer that `settings` describes for `module`, with gradient clipping and a learning-rate schedule."""

    def __init__(self, module: nn.Module, settings: OptimiserSettings, device: torch.device) -> None:
        self._settings = settings
        self._parameters = list(module.parameters())
        self._learning_rate = torch.tensor(settings.rate, device=device)
        self._reduced_learning_rate = self._learning_rate / 10
        self._optimizers = self._create_sgd(module) if settings.kind == "sgd" else self._create_adamw(module, device)

    def _create_sgd(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        """Create SGD as in VDSR's Caffe recipe, where biases and the last layer have a tenth of the learning rate."""
        full_rate_parameters: list[Tensor] = []
        reduced_rate_parameters: list[Tensor] = []
        for name, parameter in module.named_parameters():
            is_reduced = parameter.ndim == 1 or name.startswith("tail")
            (reduced_rate_parameters if is_reduced else full_rate_parameters).append(parameter)
        groups = [
            {"params": full_rate_parameters, "lr": self._learning_rate},
            {"params": reduced_rate_parameters, "lr": self._reduced_learning_rate},
        ]
        return [torch.optim.SGD(groups, momentum=0.9, weight_decay=self._settings.weight_decay, fused=True)]

    def _create_adamw(self, module: nn.Module, device: torch.device) -> list[torch.optim.Optimizer]:
        """Create AdamW, and for the kind `"muon"` also Muon, which takes over the hidden convolution weights."""
        settings = self._settings
        adamw_parameters: list[Tensor] = []
        muon_parameters: list[Tensor] = []
        for name, parameter in module.named_parameters():
            uses_muon = settings.kind == "muon" and parameter.ndim == 4 and not name.startswith(("head", "tail"))
            (muon_parameters if uses_muon else adamw_parameters).append(parameter)
        adamw = torch.optim.AdamW(
            adamw_parameters,
            self._learning_rate,
            (0.9, 0.99),
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        if not muon_parameters:
            return [adamw]
        return [adamw, Muon(muon_parameters, self._learning_rate, settings.weight_decay)]

    def apply_schedule(self, progress: float) -> None:
        """Set the learning rate for the completed fraction `progress` of the run."""
        factors = {
            "linear": min(0.05 + progress / _WARMUP_FRACTION, 1, max(0, 1 - progress) / _DECAY_FRACTION),
            "quarters": 0.1 ** int(4 * progress),
            "constant": 1,
        }
        self.set_learning_rate(self._settings.rate * factors[self._settings.schedule])

    def set_learning_rate(self, learning_rate: float) -> None:
        """Write `learning_rate` into the tensors that the optimizers read."""
        self._learning_rate.fill_(learning_rate)
        self._reduced_learning_rate.fill_(learning_rate / 10)

    def minimize_loss(self, loss: Tensor) -> None:
        """Discard existing gradients, backpropagate `loss` and take one step."""
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        self.step()

    def step(self) -> None:
        """Clip the parameters' current gradients, apply them, and clear them."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self._settings.adaptive_clip:
            norm = norm * self._learning_rate
        nn.utils.clip_grads_with_norm_(self._parameters, self._settings.clip, norm, foreach=True)
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimizers' state, with keys of the form `optimizer_index.parameter_index.name`."""
        return {
            f"{optimizer_index}.{parameter_index}.{name}": value
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for parameter_index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore `state`, a result of `state_dict`."""
        # PyTorch's `load_state_dict` would replace the learning-rate tensors with copies, so assign the state directly.
        for key, value in state.items():
            optimizer_index, parameter_index, name = key.split(".")
            optimizer = self._optimizers[int(optimizer_index)]
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            parameter = parameters[int(parameter_index)]
            destination = torch.empty_like(parameter) if value.ndim else torch.empty((), device=parameter.device)
            optimizer.state[parameter][name] = destination.copy_(value)
