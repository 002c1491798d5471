"""The CIFAR networks of the robustness literature, named as their checkpoints name them.

Each takes normalised 32x32 input. The attribute names are those checkpoints' keys: keep them.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from robench.spec.errors import RobenchError, unknown

ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU}
RESNET18_STAGES = ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))

Block = Callable[[int, int, int], nn.Module]  # from input width, output width and stride


def resnet18(num_classes: int = 10, activation: str = "relu") -> nn.Module:
    """With a 3x3 stem and no max pooling, unlike torchvision's."""
    act = _activation(activation)
    return _chain(
        conv1=_conv(3, 64),
        bn1=nn.BatchNorm2d(64),
        act=act,
        **_resnet18_stages(partial(_PostActBlock, act=act)),
        pool=_GlobalPool(),
        linear=nn.Linear(512, num_classes),
    )


def preact_resnet18(
    num_classes: int = 10,
    activation: str = "relu",
    final_bn: bool = True,
    activated_shortcut: bool = False,
) -> nn.Module:
    """Code bases differ in a final `bn`, and in whether shortcuts project the activated input."""
    act = _activation(activation)
    return _chain(
        conv1=_conv(3, 64),
        **_resnet18_stages(partial(_PreActBlock, act=act, activated_shortcut=activated_shortcut)),
        **({"bn": nn.BatchNorm2d(512), "act": act} if final_bn else {}),
        pool=_GlobalPool(),
        linear=nn.Linear(512, num_classes),
    )


def wide_resnet(
    depth: int = 28,
    width: int = 10,
    num_classes: int = 10,
    activation: str = "relu",
    sub_block1: bool = False,
) -> nn.Module:
    """As in TRADES and RobustBench. TRADES also saves `sub_block1`, which it never runs."""
    act = _activation(activation)

    def group(stage: tuple[int, int, int]) -> nn.Module:
        return _chain(layer=_stage(partial(_WideBlock, act=act), _blocks(depth), *stage))

    stages = _wide_stages(width)
    return _chain(
        conv1=_conv(3, 16),
        **({"sub_block1": _Unused(group(stages[0]))} if sub_block1 else {}),
        **{f"block{number}": group(stage) for number, stage in enumerate(stages, 1)},
        bn1=nn.BatchNorm2d(64 * width),
        act=act,
        pool=_GlobalPool(),
        fc=nn.Linear(64 * width, num_classes),
    )


def deepmind_wide_resnet(
    depth: int = 28, width: int = 10, num_classes: int = 10, activation: str = "silu"
) -> nn.Module:
    """As in deepmind-research's adversarial_robustness, with TensorFlow's padding."""
    act = _activation(activation)
    groups = [
        _chain(block=_stage(partial(_DeepMindBlock, act=act), _blocks(depth), *stage))
        for stage in _wide_stages(width)
    ]
    return _chain(
        init_conv=_conv(3, 16),
        layer=nn.Sequential(*groups),
        batchnorm=nn.BatchNorm2d(64 * width),
        act=act,
        pool=_GlobalPool(),
        logits=nn.Linear(64 * width, num_classes),
    )


class _PostActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, act: nn.Module) -> None:
        super().__init__()
        self.act = act
        self.conv1, self.bn1 = _conv(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), nn.BatchNorm2d(outputs)
        projection = _projection(inputs, outputs, stride)
        self.shortcut = projection and nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        return self.act(branch + (self.shortcut(x) if self.shortcut else x))


class _PreActBranch(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, act: nn.Module) -> None:
        super().__init__()
        self.act = act
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs)

    def branch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The activated input, and the residual."""
        active = self.act(self.bn1(x))
        return active, self.conv2(self.act(self.bn2(self.conv1(active))))


class _PreActBlock(_PreActBranch):
    def __init__(
        self, inputs: int, outputs: int, stride: int, act: nn.Module, activated_shortcut: bool
    ) -> None:
        super().__init__(inputs, outputs, stride, act)
        self.activated_shortcut = activated_shortcut
        projection = _projection(inputs, outputs, stride)
        self.shortcut = projection and nn.Sequential(projection)

    def forward(self, x: Tensor) -> Tensor:
        active, residual = self.branch(x)
        if self.shortcut:
            x = self.shortcut(active if self.activated_shortcut else x)
        return residual + x


class _WideBlock(_PreActBranch):
    def __init__(self, inputs: int, outputs: int, stride: int, act: nn.Module) -> None:
        super().__init__(inputs, outputs, stride, act)
        self.convShortcut = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        active, residual = self.branch(x)
        return residual + (self.convShortcut(active) if self.convShortcut else x)


class _DeepMindBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, act: nn.Module) -> None:
        super().__init__()
        self.act = act
        # With a stride, TensorFlow pads only below and to the right.
        self.pad = nn.ZeroPad2d((0, 1, 0, 1)) if stride > 1 else nn.Identity()
        self.batchnorm_0 = nn.BatchNorm2d(inputs)
        self.conv_0 = nn.Conv2d(inputs, outputs, 3, stride, int(stride == 1), bias=False)
        self.batchnorm_1, self.conv_1 = nn.BatchNorm2d(outputs), _conv(outputs, outputs)
        self.shortcut = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        active = self.act(self.batchnorm_0(x))
        residual = self.conv_1(self.act(self.batchnorm_1(self.conv_0(self.pad(active)))))
        return residual + (self.shortcut(active) if self.shortcut else x)


class _GlobalPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class _Unused(nn.Module):
    """Holds a group's parameters under their names, and passes its input on."""

    def __init__(self, group: nn.Module) -> None:
        super().__init__()
        self.layer = group.layer

    def forward(self, x: Tensor) -> Tensor:
        return x


def _chain(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _stage(block: Block, count: int, inputs: int, outputs: int, stride: int) -> nn.Sequential:
    first = block(inputs, outputs, stride)
    return nn.Sequential(first, *(block(outputs, outputs, 1) for _ in range(count - 1)))


def _resnet18_stages(block: Block) -> dict[str, nn.Module]:
    return {f"layer{n}": _stage(block, 2, *stage) for n, stage in enumerate(RESNET18_STAGES, 1)}


def _wide_stages(width: int) -> list[tuple[int, int, int]]:
    return [(16, 16 * width, 1), (16 * width, 32 * width, 2), (32 * width, 64 * width, 2)]


def _blocks(depth: int) -> int:
    if depth < 10 or (depth - 4) % 6:
        raise RobenchError(f"A WideResNet's depth is 6n + 4, such as 16, 28 or 34, not {depth}.")
    return (depth - 4) // 6


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _projection(inputs: int, outputs: int, stride: int) -> nn.Conv2d | None:
    return nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None


def _activation(name: str) -> nn.Module:
    if name.lower() not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name.lower()]()
