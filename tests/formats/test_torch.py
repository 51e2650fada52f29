from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

torch = pytest.importorskip("torch")
nn = torch.nn

LIST, ROWS, IMAGE = (4,), (4, 7), (4, 6, 8)


def assert_matches(module, shape):
    torch.manual_seed(0)
    module = module.double().eval()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -1, 1)
    # A buffer makes even a module without weights float64.
    next(m for m in module.modules() if not isinstance(m, nn.Sequential)).register_buffer(
        "wide", torch.zeros(1).double()
    )
    x = torch.randn(3, *shape, dtype=torch.float64) * 2
    found, expected = nnspec.from_torch(module, shape)(x.numpy()), module(x).detach().numpy()
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


PLAIN = """ReLU ReLU6 Sigmoid Tanh SELU SiLU Softsign Mish Hardswish LogSigmoid Tanhshrink LeakyReLU RReLU PReLU
ELU CELU GELU Softplus Softshrink Hardtanh Identity Dropout AlphaDropout Dropout2d Softmax2d Flatten GLU
Hardsigmoid"""
MODULES = [
    *((getattr(nn, name)(), IMAGE) for name in PLAIN.split()),
    (nn.Linear(4, 3), LIST),
    (nn.Linear(7, 7, bias=False), ROWS),
    (nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), ROWS),
    (nn.Conv2d(4, 2, (2, 3), padding="same", bias=False), IMAGE),
    (nn.Conv2d(4, 8, 3, stride=(1, 2), padding="valid", groups=4, padding_mode="reflect"), IMAGE),
    (nn.AdaptiveAvgPool2d(1), IMAGE),
    (nn.AdaptiveMaxPool2d((None, 2)), IMAGE),
    (nn.ZeroPad2d((1, -2, 0, 3)), IMAGE),
    (nn.ConstantPad1d((1, 2), 0), IMAGE),
    (nn.ConstantPad1d(1, 0), LIST),
    (nn.Upsample(scale_factor=(2, 3)), IMAGE),
    (nn.Upsample(size=14), ROWS),
    (nn.UpsamplingNearest2d(scale_factor=2), IMAGE),
    (nn.BatchNorm1d(4), LIST),
    (nn.BatchNorm2d(4, eps=0.1, affine=False), IMAGE),
    (nn.InstanceNorm1d(4, affine=True), ROWS),
    (nn.InstanceNorm2d(4, track_running_stats=True), IMAGE),
    (nn.GroupNorm(2, 4), IMAGE),
    (nn.LayerNorm((6, 8)), IMAGE),
    (nn.LayerNorm(7, elementwise_affine=False), ROWS),
    (nn.Flatten(2), IMAGE),
    (nn.Unflatten(-2, (2, -1)), IMAGE),
    (nn.PReLU(4), IMAGE),
    (nn.ELU(0.3), LIST),
    (nn.CELU(0.3), LIST),
    (nn.GELU("tanh"), LIST),
    (nn.GLU(1), ROWS),
    (nn.Softplus(beta=2), LIST),
    (nn.Threshold(-0.5, 0), ROWS),
    (nn.Softmax(1), IMAGE),
    (nn.Softmin(-1), ROWS),
    (nn.LogSoftmax(), LIST),
    (nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), LIST),
    (nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), LIST),
    (nn.ConvTranspose1d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2), ROWS),
    (nn.ConvTranspose2d(4, 2, (2, 3), stride=2, dilation=(1, 2)), IMAGE),
    *(
        (nn.Conv2d(4, 2, 3, padding=1, padding_mode=mode), IMAGE)
        for mode in ("reflect", "replicate", "circular")
    ),
    *(
        (nn.Upsample(scale_factor=1.5, mode=mode), IMAGE)
        for mode in ("nearest", "bilinear", "bicubic", "area")
    ),
    (nn.Upsample(size=(3, 11), mode="bilinear", align_corners=True), IMAGE),
    (nn.Upsample(scale_factor=2, mode="linear"), ROWS),
    (nn.AdaptiveAvgPool2d((4, 9)), IMAGE),
    (nn.AdaptiveAvgPool1d(3), ROWS),
    (nn.AdaptiveMaxPool1d(1), ROWS),
    (nn.LPPool1d(2, 2), ROWS),
    (nn.ConstantPad2d((1, -1, 0, 2), 5), IMAGE),
    (nn.PixelShuffle(2), IMAGE),
    (nn.PixelUnshuffle(2), IMAGE),
    (nn.ChannelShuffle(2), IMAGE),
    (nn.Unfold(3, padding=1), IMAGE),
    (nn.RMSNorm(7), ROWS),
    (nn.Softplus(threshold=1), LIST),
    (nn.Threshold(0.5, 3), LIST),
    (nn.Hardshrink(), LIST),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("module", "shape"), MODULES, ids=[type(module).__name__ for module, _ in MODULES])
def test_modules(module, shape):
    assert_matches(module, shape)


@given(st.sampled_from([ROWS, IMAGE]), st.integers(1, 5), st.integers(1, 4), st.data())
def test_pooling(shape, size, stride, data):
    options = {"padding": data.draw(st.integers(0, size // 2)), "ceil_mode": data.draw(st.booleans())}
    assert_matches(getattr(nn, f"MaxPool{len(shape) - 1}d")(size, stride, **options), shape)
    for counted in (True, False):
        average = getattr(nn, f"AvgPool{len(shape) - 1}d")
        assert_matches(average(size, stride, count_include_pad=counted, **options), shape)


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))


def test_nested_sequentials_keep_their_names_and_are_left_as_they_were():
    twice = nn.Linear(5, 5)
    head = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(96, 5), twice, nn.Tanh(), twice)
    model = nn.Sequential(OrderedDict(body=Block(), head=head))
    net = nnspec.from_torch(model, IMAGE)
    assert [node.name for node in net.layers] == [
        "body_0",
        "body_1",
        "head_0",
        "head_2",
        "head_3",
        "head_5",
    ]
    assert model.training
    assert net.dtype == np.float32
    before = net.weights["head_3.weights"].copy()
    assert_matches(model, IMAGE)
    assert (net.weights["head_3.weights"] == before).all()


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def changed(change):
    module = nn.Linear(8, 2)
    change(module)
    return module


@pytest.mark.parametrize(
    "module",
    [
        Doubled(8, 2),
        changed(lambda m: setattr(m, "forward", abs)),
        changed(lambda m: m.register_forward_hook(lambda module, args, result: result + 1)),
        changed(lambda m: m.register_forward_pre_hook(lambda module, args: -args[0])),
    ],
)
def test_a_forward_and_hooks_of_its_own_are_followed(module):
    assert_matches(nn.Sequential(module), IMAGE)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Linear(5, 2), r"fails on a batch of 2 rows of shape \[4, 6, 8\]"),
        (nn.Conv3d(2, 2, 1), "not supported"),
        (nn.MaxPool2d(2, dilation=2), "dilation = 2"),
        (nn.AvgPool2d(2, divisor_override=3), "divisor_override = 3"),
        (nn.AdaptiveMaxPool2d(4), "unequal sizes"),
        (nn.MaxPool2d(2, return_indices=True), "indices are not supported"),
        (nn.BatchNorm2d(4, track_running_stats=False), "rest of its batch"),
        (nn.CELU(-2), "alpha = -2"),
        (nn.Softmax(0), "across the batch's axis"),
    ],
)
def test_refusals_name_the_module(module, cause):
    with pytest.raises(nnspec.InputError, match=rf"module 1\.0 \({type(module).__name__}\): .*{cause}"):
        nnspec.from_torch(nn.Sequential(nn.ReLU(), nn.Sequential(module)), IMAGE)


@pytest.mark.parametrize(
    ("module", "shape", "cause"),
    [
        ({}, 4, "not dict"),
        (nn.LazyLinear(2), 4, "run it once"),
        (nn.ReLU(), (None, 4), "without the batch"),
        (nn.Linear(4, 2).half(), 4, r"\.float\(\)"),
        (nn.Linear(4, 2, device="meta"), 4, "meta device"),
        (nn.Linear(20_000, 20_000, device="meta"), 20_000, "parameters; the limit"),
    ],
)
def test_bad_arguments(module, shape, cause):
    with pytest.raises(nnspec.NnspecError, match=cause):
        nnspec.from_torch(module, shape)


def test_a_sequential_inside_itself_is_refused():
    model = nn.Sequential()
    with pytest.raises(nnspec.LimitError, match="nesting"):
        nnspec.from_torch(model.append(model), 4)


def test_named_modules_keep_their_names_and_values():
    parts = OrderedDict(fc=nn.Linear(7, 3), act=nn.ReLU(), flat=nn.Flatten(), grid=nn.Unflatten(1, (2, 6)))
    x = torch.randn(2, *ROWS)
    trace = nnspec.from_torch(nn.Sequential(parts), ROWS).trace(x.numpy())
    for name, module in parts.items():
        x = module(x)
        np.testing.assert_allclose(trace[f"{name}.out"], x.detach(), atol=1e-6)


def always_training(base):
    return type("Always", (base,), {"train": lambda self, mode=True: base.train(self, True)})


def switched_on_again():
    model = nn.Sequential(nn.Sequential(nn.Dropout())).eval()
    model[0][0].train()
    return model


def patched():
    dropout = nn.Dropout()
    dropout.train = lambda mode=True: dropout
    return nn.Sequential(dropout)


@pytest.mark.parametrize(
    "model",
    [
        *(nn.Sequential(always_training(kind)()) for kind in (nn.Dropout, nn.RReLU)),
        nn.Sequential(always_training(nn.Dropout)()).eval(),
        always_training(nn.BatchNorm1d)(4).eval(),
        always_training(nn.Sequential)(nn.AlphaDropout()),
        switched_on_again(),
        patched(),
    ],
)
def test_a_module_that_stays_in_training_is_refused(model):
    with pytest.raises(nnspec.InputError, match="stays in training mode"):
        nnspec.from_torch(model, LIST)


def test_a_train_method_that_changes_no_value_is_harmless():
    frozen = type(
        "Frozen", (nn.BatchNorm1d,), {"train": lambda self, mode=True: nn.Module.train(self, False)}
    )
    assert_matches(nn.Sequential(frozen(4), always_training(nn.Linear)(4, 2)), LIST)
